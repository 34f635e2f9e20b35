"""What a stack has forecast, kept until the label comes."""

import pickle
from hashlib import blake2b
from typing import Any

from streamsample._utils.state import stored_as
from streamsample.online.blend import Forecasts
from streamsample.online.models import are_equal, own_copy

REMEMBERED = 100_000  # events times classes; up to twice as many are held


@stored_as("published")
class Published:
    """The forecasts that wait for their labels. An event is known by its features.

    Of equal events, the oldest gets the first label. To ask about one twice in a row counts once.
    """

    def __init__(self) -> None:
        self._latest: tuple[Any, Forecasts] | None = None  # with prompt labels, none needs a key
        self._waiting: dict[bytes, list[bytes]] = {}  # as pickles, in under half the memory
        self._older: dict[bytes, list[bytes]] = {}
        self.handed_back: Forecasts | None = None  # by a caller who knows the next event's own
        self._size = 0  # of `_waiting`
        self._has_waited = False

    @property
    def may_be_late(self) -> bool:
        """Whether a label has come for a forecast that had to wait, or too many wait to tell."""
        return self._has_waited or bool(self._older)

    @property
    def _is_empty(self) -> bool:
        return not (self._waiting or self._older)

    def keep(self, x: Any, forecasts: Forecasts) -> None:
        if self._latest and not are_equal(self._latest[0], x):
            self._file_latest()
        self._latest = (own_copy(x), forecasts)

    def take_latest(self) -> Forecasts | None:
        latest, self._latest = self._latest, None
        return latest[1] if latest else None

    def take(self, x: Any) -> Forecasts | None:
        if (forecasts := self.handed_back) is not None:
            self.handed_back = None
            return forecasts
        if self._latest and self._is_empty and are_equal(self._latest[0], x):
            return self.take_latest()
        self._file_latest()
        if self._is_empty:
            return None
        key = _key_of(x)
        holder = self._older if key in self._older else self._waiting
        if key not in holder:
            return None
        self._has_waited = True
        forecasts = pickle.loads(holder[key].pop(0))
        if not holder[key]:
            del holder[key]
        if holder is self._waiting:
            self._size -= len(forecasts[0]) or 1
        return forecasts

    def _file_latest(self) -> None:
        if self._latest is None:
            return
        x, forecasts = self._latest
        self._latest = None
        if self._size >= REMEMBERED:
            self._older, self._waiting, self._size = self._waiting, {}, 0
        self._waiting.setdefault(_key_of(x), []).append(pickle.dumps(forecasts))
        self._size += len(forecasts[0]) or 1


def _key_of(x: Any) -> bytes:
    """The same in each process, which `hash` is not."""
    text = "".join(sorted(map(repr, x.items()))) if hasattr(x, "items") else repr(x)
    return blake2b(text.encode(errors="backslashreplace"), digest_size=8).digest()
