"""Any iterable as a source."""

from __future__ import annotations

import logging
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from time import monotonic
from typing import Any
from zlib import crc32

from streamsample.service.errors import SourceError
from streamsample.service.stopping import Interrupted, Stop
from streamsample.service.streams import PAUSE, Batch, Reader

log = logging.getLogger(__package__)

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class ItemReader(Reader):
    """Resumes an iterable that starts as the last one did, and takes any other as new events."""

    def __init__(self, items: Iterable[Any], position: dict[str, int] | None, stop: Stop) -> None:
        if isinstance(items, Mapping) or hasattr(items, "columns"):  # it would yield names
            raise TypeError(f"source must yield events, not be a {type(items).__name__}; give rows")
        self._items = iter(items)
        self._is_at_hand = isinstance(items, Sequence)
        self._stop = stop
        self._saved = position  # until the first item shows whether it applies
        self._count = 0
        self._first = 0
        self._last: Any = None
        self._ending: BaseException | None = None

    def position(self) -> dict[str, int]:
        return self._saved or {
            "count": self._count,
            "first": self._first,
            "last": _mark(self._last),
        }

    def read(self, most: int) -> Batch | None:
        if not self._count and not self._ending:
            self._start()
        if isinstance(self._ending, StopIteration | Interrupted):
            return None
        if self._ending:
            raise self._ending
        start = self._count
        return Batch(self._next(most), lambda index: f"item {start + index}", self._is_at_hand)

    def _start(self) -> None:
        try:
            self._stop.blocked = True
            first = next(self._items)
            self._items = chain([first], self._items)
            if self._saved and self._saved["count"] and self._saved["first"] == _mark(first):
                self._skip(self._saved["count"], self._saved["last"])
            elif self._saved:
                log.info("The source starts with another item than last time; reading all of it")
            self._stop.blocked = False
            self._first = _mark(first)
            self._saved = None
        except (StopIteration, Interrupted) as ending:
            self._ending = ending
        finally:
            self._stop.blocked = False

    def _skip(self, count: int, mark: int) -> None:
        [(skipped, self._last)] = deque(enumerate(islice(self._items, count), 1), maxlen=1)
        if skipped != count or _mark(self._last) != mark:
            raise SourceError(
                f"the source starts like the one in the checkpoint, but its first {count:,} items "
                "are not the same, so it is not clear where to go on"
            )
        self._count = count

    def _next(self, most: int) -> Iterator[Any]:
        """Lazy, since an item of a live source must not wait for the rest of its batch."""
        stop = self._stop
        until = monotonic() + PAUSE
        end = self._count + most
        try:
            stop.blocked = True
            if stop.requested:
                return
            for item in self._items:
                stop.blocked = False
                self._count += 1
                self._last = item
                yield item
                stop.blocked = True
                is_stopped = stop.is_signalled or (stop.event and stop.requested)  # seldom a call
                if is_stopped or self._count == end or monotonic() > until:
                    return
            self._ending = StopIteration()
        except (Exception, Interrupted) as ending:  # the batch so far is good, and is saved
            self._ending = ending
        finally:
            stop.blocked = False


def _mark(item: Any) -> int:
    return crc32(_ADDRESS.sub("", repr(item)).encode(errors="replace"))
