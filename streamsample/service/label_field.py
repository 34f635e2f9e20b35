"""Watches a label field until it has given a label, so that a wrong name uses up no input.

A message with no label is not bad in itself: it may be there to be scored, or to wait. So a wrong
name shows only in what else comes, or once the user has put it right.
"""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from typing import Any

from streamsample.service.errors import BadLabel, CheckpointError
from streamsample.service.learner import Learner

log = logging.getLogger(__package__)

MOST_FIELDS = 1_000  # that are remembered


@dataclass
class LabelField:
    name: str
    has_given_a_label: bool = False
    former_name: str | None = None  # one that has
    start: dict[str, Any] = field(default_factory=dict)  # the sources' positions at its first use
    other_fields: set[Any] = field(default_factory=set)  # of the messages since
    with_ids: bool = False

    def renamed(self, name: str, positions: dict[str, Any]) -> LabelField:
        """The field that a restart names. It starts where the events with labels were missed."""
        if name == self.name:
            return self
        if self.has_given_a_label:
            return LabelField(name, former_name=self.name, start=positions)
        if name not in self.other_fields:
            return LabelField(name, former_name=self.former_name, start=positions)
        if self.with_ids:
            raise CheckpointError(
                f"earlier runs had label={self.name!r}, and took the labels in field {name!r} for "
                "a feature of the waiting events; move the checkpoint away to learn them afresh"
            )
        log.warning("Reading again what was read with label=%r, which found none", self.name)
        return LabelField(name, former_name=self.former_name, start=self.start)

    def check_unlabelled(self, x: Any, id: Any, learner: Learner) -> None:
        """Refuse a message that has its label in another field."""
        if isinstance(x, str):
            return
        if self.former_name is not None and self.former_name in x:
            raise BadLabel(
                f"no label in field {self.name!r}, but one in {self.former_name!r}, as before"
            )
        if id is not None and learner.features.names.are_of_another_message(x):
            others = [name for name in x if name not in learner.features.names.known]
            labels = [name for name in others if learner.classes.allows(x[name])]
            if labels and learner.knows(id):
                raise BadLabel(
                    f"no label in field {self.name!r}, though its id has come before and "
                    f"{labels[0]!r:.80} could be one; if it is no label, let parse skip the message"
                )

    def note_unlabelled(self, x: Any, id: Any) -> None:
        self.with_ids = self.with_ids or id is not None
        if len(self.other_fields) < MOST_FIELDS and not isinstance(x, str):
            self.other_fields.update(x)
