"""How far the sources have been read, and under which name for the label.

A message with no label is not bad in itself: it may be there to be scored, or to wait. So a wrong
name shows only once the user has put it right, and what it has passed must then be read again.
"""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

from streamsample.service.errors import CheckpointError
from streamsample.service.store.checkpoint import State

log = logging.getLogger(__package__)

Positions = dict[str, Any]  # by the name of the source


@dataclass
class LabelField:
    name: str
    source: str
    with_ids: bool
    start: Positions  # at its first use
    has_given_a_label: bool = False
    former_name: str | None = None  # the previous label field, if it ever held a label


class Progress:
    """`is_feature` says whether the events so far have had a field of some name."""

    def __init__(
        self, saved: State, source: str, label: str, with_ids: bool, is_feature: Callable[..., bool]
    ) -> None:
        self._positions: Positions = saved.get("positions", {})
        self.field = LabelField(label, source, with_ids, self._positions)
        if "label_field" in saved:
            self._follow(LabelField(**saved["label_field"]), is_feature)

    def _follow(self, old: LabelField, is_feature: Callable[..., bool]) -> None:
        new = self.field
        if (old.name, old.source, old.with_ids) == (new.name, new.source, new.with_ids):
            self.field = old
        elif old.has_given_a_label:
            new.former_name = None if is_feature(old.name) else old.name
        elif old.name != new.name and is_feature(new.name):
            if old.with_ids:
                raise CheckpointError(
                    f"earlier runs had label={old.name!r}, and took the labels in field "
                    f"{new.name!r} for a feature of the waiting events; move the checkpoint away"
                )
            log.warning("Reading again what was read with label=%r, which found none", old.name)
            self.field = replace(new, start=old.start, former_name=old.former_name)
            self._positions = old.start
        else:
            new.former_name = old.former_name

    @property
    def position(self) -> Any:
        """Where the source goes on, or None for its start."""
        return self._positions.get(self.field.source)

    def begin_at(self, position: Any) -> None:
        """Note where the source has opened, in case it must be read again."""
        self.field.start = {self.field.source: position} | self.field.start

    def done_with(self, position: Any) -> Any:
        """The position before which no later run will read, once this one is saved."""
        may_go_back = not (self.field.has_given_a_label or self.field.with_ids)
        return self.field.start[self.field.source] if may_go_back else position

    def state(self, position: Any) -> State:
        positions = self._positions | {self.field.source: position}
        return {"positions": positions, "label_field": asdict(self.field)}
