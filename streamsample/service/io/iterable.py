"""Any iterable, or the rows of a data frame, as a source.

An iterable has no name, so a checkpoint knows it by its items. If it starts with the same 100 as
the last one, it is the same data, and all that was read of that is checked and skipped. Any other
is new events.
"""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from time import monotonic
from typing import Any
from zlib import crc32

import msgspec
from narwhals.stable.v2.dependencies import is_into_dataframe

from streamsample.core.rows import one_by_one
from streamsample.service.errors import SourceError
from streamsample.service.io.base import PAUSE, Batch, BatchSource, Interrupted, Stop

log = logging.getLogger("streamsample.service")

FIRST_ITEMS = 100

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class IterableSource(BatchSource):
    """Unless its position `is_saved`, it spares itself the digests."""

    name = "iterable"

    def __init__(self, items: Iterable[Any], stop: Stop, is_saved: bool) -> None:
        self._is_live = not (isinstance(items, Sequence) or is_into_dataframe(items))
        items = one_by_one(items)
        if isinstance(items, Mapping) or hasattr(type(items), "columns"):  # it would yield names
            raise TypeError(f"source must yield events, not be a {type(items).__name__}; give rows")
        self._items = iter(items)
        self._stop = stop
        self._is_saved = is_saved
        self._count = 0
        self._digest = 0  # of all the items so far,
        self._firsts: list[int] = []  # and what it was after each of the first
        self._last: Any = None
        self._ending: BaseException | None = None

    def open(self, position: Any) -> None:
        # Kept until the first items show whether it applies.
        self._saved: Any = position if position and position["count"] else None

    def position(self) -> Any:
        return self._saved or {"count": self._count, "digest": self._digest, "firsts": self._firsts}

    def read(self, most: int) -> Batch | None:
        if self._saved and not self._ending:
            self._resume()
        if isinstance(self._ending, StopIteration):
            return None
        if isinstance(self._ending, Interrupted):
            return Batch()
        if self._ending:
            raise self._ending
        start = self._count
        items = self._next(most)
        if self._is_live:
            return Batch(items, lambda i: f"item {start + i}", lambda _: self._last, is_live=True)
        held = list(items)
        return Batch(held, lambda i: f"item {start + i}", held.__getitem__)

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
                self._last = item
                self._count += 1
                if self._is_saved:
                    self._add_to_digest(item)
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

    def _add_to_digest(self, item: Any) -> None:
        self._digest = crc32(_content(item), self._digest)
        if self._count <= FIRST_ITEMS:
            self._firsts = [*self._firsts, self._digest]

    def _resume(self) -> None:
        try:
            self._stop.blocked = True
            first = next(self._items)  # no items, no new position
            self._items = chain([first], self._items)
            has_digest = "digest" in self._saved
            is_same = self._skip_by_digest() if has_digest else self._skip_by_ends(first)
            self._stop.blocked = False
            if is_same:
                log.info("The source is the same as last time; skipped %s items", self._count)
            else:
                log.info("The source starts with other items than last time; reading all of it")
            self._saved = None
        except (StopIteration, Interrupted) as ending:
            self._ending = ending
        finally:
            self._stop.blocked = False

    def _skip_by_digest(self) -> bool:
        firsts = self._saved["firsts"]
        held = []
        for item in islice(self._items, self._saved["count"]):
            self._count += 1
            self._add_to_digest(item)
            if self._count <= len(firsts):
                held.append(_own_copy(item))
                if self._digest != firsts[self._count - 1]:
                    if self._count > 1:
                        log.warning(
                            "The source starts like the last one, but item %s differs, so all of "
                            "it is learned as new events",
                            self._count - 1,
                        )
                    self._items = chain(held, self._items)
                    self._count = self._digest = 0
                    self._firsts = []
                    return False
        self._check_skipped(self._digest == self._saved["digest"])
        return True

    def _skip_by_ends(self, first: Any) -> bool:
        """Formats 1 and 2 knew an iterable only by its first and its last item."""
        if _old_mark(first) != self._saved["first"]:
            return False
        for item in islice(self._items, self._saved["count"]):
            self._count += 1
            self._add_to_digest(item)
        self._check_skipped(_old_mark(item) == self._saved["last"])
        return True

    def _check_skipped(self, are_same: bool) -> None:
        if self._count != self._saved["count"] or not are_same:
            raise SourceError(
                "the source starts like the one in the checkpoint, but its first "
                f"{self._saved['count']:,} items are not the same, so it is not clear where to go "
                "on; give only the new ones"
            )


def _own_copy(item: Any) -> Any:
    """A generator may fill one dict again and again."""
    if type(item) is tuple:
        return tuple(map(_own_copy, item))
    return item.copy() if isinstance(item, dict) else item


def _text(value: Any) -> str:
    return _ADDRESS.sub("", repr(value))


def _plain(value: Any) -> Any:
    if hasattr(value, "keys"):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else _text(value)


_encode = msgspec.msgpack.Encoder(enc_hook=_plain, order="deterministic").encode


def _content(item: Any) -> bytes:
    """The same for equal items, whatever the order of their keys. It is part of the format."""
    try:
        return _encode(item)
    except TypeError, ValueError, OverflowError, RecursionError:  # such as a key that is a number
        if hasattr(item, "keys"):
            return b"".join(sorted(map(_content, dict(item).items())))
        if isinstance(item, tuple):
            return b"".join(map(_content, item))
        return _text(item).encode(errors="replace")


def _old_mark(item: Any) -> int:
    return crc32(_text(item).encode(errors="replace"))
