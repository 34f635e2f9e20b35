"""Watches a label field until it has given a label, so that a wrong name uses up no input.

A message with no label is not bad in itself: it may be there to be scored, or to wait. So a wrong
name shows only in what else comes, or once the user has put it right.
"""

from __future__ import annotations

import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from streamsample.service.errors import BadLabel, CheckpointError

log = logging.getLogger(__package__)

MOST_FIELDS = 1_000  # that are remembered

Positions = dict[str, Any]  # by kind of source


@dataclass
class LabelField:
    name: str
    kind: str  # of the source
    with_ids: bool
    start: Positions  # at its first use
    has_given_a_label: bool = False
    former_name: str | None = None  # of a field that has
    other_fields: set[Any] = field(default_factory=set)  # of the messages since the start

    def succeed(self, old: LabelField, positions: Positions) -> tuple[LabelField, Positions]:
        """The field to watch after a restart, and where to read: before any missed labels."""
        if (self.name, self.kind, self.with_ids) == (old.name, old.kind, old.with_ids):
            return old, positions
        self.former_name = old.name if old.has_given_a_label else old.former_name
        if not old.has_given_a_label and self.name in old.other_fields:
            if old.with_ids:
                raise CheckpointError(
                    f"earlier runs had label={old.name!r}, and took the labels in field "
                    f"{self.name!r} for a feature of the waiting events; move the checkpoint away"
                )
            log.warning("Reading again what was read with label=%r, which found none", old.name)
            self.start = old.start
        return self, self.start

    def check_unlabelled(self, x: dict[Any, Any], features: Collection[Any]) -> None:
        former = self.former_name
        if former is not None and former in x and former not in features:
            raise BadLabel(f"no label in field {self.name!r}, but one in {former!r}, as before")

    def note_unlabelled(self, x: dict[Any, Any]) -> None:
        if len(self.other_fields) < MOST_FIELDS:
            self.other_fields.update(x)
