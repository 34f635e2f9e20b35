"""Watches a label field until it has given a label, so that a wrong name uses up no input.

A message with no label is not bad in itself: it may be there to be scored, or to wait. So a wrong
name shows only in what else comes, or once the user has put it right.
"""

from __future__ import annotations

import logging
from collections.abc import Collection
from dataclasses import dataclass, field, replace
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

    def is_same(self, other: LabelField) -> bool:
        return (self.name, self.kind, self.with_ids) == (other.name, other.kind, other.with_ids)

    def followed_by(self, new: LabelField) -> LabelField:
        """The field of a restart. If this one has missed its labels, it starts where this did."""
        new = replace(new, former_name=self.name if self.has_given_a_label else self.former_name)
        if self.has_given_a_label or new.name not in self.other_fields:
            return new
        if self.with_ids:
            raise CheckpointError(
                f"earlier runs had label={self.name!r}, and took the labels in field "
                f"{new.name!r} for a feature of the waiting events; move the checkpoint away"
            )
        log.warning("Reading again what was read with label=%r, which found none", self.name)
        return replace(new, start=self.start)

    def check_unlabelled(self, x: dict[Any, Any], features: Collection[Any]) -> None:
        former = self.former_name
        if former is not None and former in x and former not in features:
            raise BadLabel(f"no label in field {self.name!r}, but one in {former!r}, as before")

    def note_unlabelled(self, x: dict[Any, Any]) -> None:
        if len(self.other_fields) < MOST_FIELDS:
            self.other_fields.update(x)
