"""Lets the scoring that a caller has asked for serve the learning of the same event."""

from __future__ import annotations

from typing import Any

from streamsample._utils.state import stored_as

_THE_NEXT: Any = object()


@stored_as("last_scoring")
class LastScoring:
    """A model's latest answer, until the model learns.

    Taking it gives what scoring again would, so it saves time and changes no result.
    """

    __slots__ = ("_scored",)

    def __init__(self) -> None:
        self._scored: tuple[Any, Any] | None = None  # one value, so that threads cannot mix two

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return LastScoring, ()  # a copy or a pickle starts empty

    def keep(self, x: Any, answer: Any) -> None:
        if type(x) is dict:  # its caller may change it
            self._scored = (x.copy(), answer)
        else:
            self._scored = (x, answer) if type(x) is str else None

    def hand_down(self, answer: Any) -> None:
        """Take an outer model's scoring of the next event. A scaler between them may change it."""
        self._scored = (_THE_NEXT, answer)

    def take(self, x: Any) -> Any:
        """The answer, if it was for `x`, or else None. Call it for every event that is learned."""
        scored = self._scored
        if scored is None:
            return None
        self._scored = None
        try:
            return scored[1] if scored[0] is _THE_NEXT or (scored[0] == x) is True else None
        except (TypeError, ValueError, RuntimeError):  # arrays and NA have no truth value
            return None
