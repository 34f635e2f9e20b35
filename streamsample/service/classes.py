"""Which class a label means, however it is spelled."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from streamsample.core.labels import Label, as_label, check_class_count, spelling, unknown_label
from streamsample.core.positive import check_customary
from streamsample.core.sampler import StreamSampler
from streamsample.online.models import binary_name, final_step
from streamsample.online.thresholded import Thresholded
from streamsample.online.wrapper import find_sampler
from streamsample.service.errors import BadLabel
from streamsample.service.events import check_size

MOST_NEW_IN_A_ROW = 500  # labels. Scoring takes longer with each class, so ids must stop early

_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]{0,17}))(?:\.0+)?")  # "007" is a code, not 7


class Classes:
    """The classes so far: those of the sampler, then `given`. Only these, if it is `closed`.

    >>> classes = Classes(StreamSampler({0: 0.5, 1: 0.5}))
    >>> [classes.find(label) for label in ("1", True, "false", 0.0)]
    [1, 1, 0, 0]
    """

    def __init__(
        self, sampler: StreamSampler | None, given: Iterable[Label] = (), closed: bool = False
    ) -> None:
        self.known: dict[Label, Label] = {}  # looking up True finds the class 1
        self._by_meaning: dict[Any, list[Label]] = {}
        self._sampler = sampler
        self._closed = closed
        self._n_new_in_a_row = 0
        for label in (*sampler.shares, *sampler.rates, *given) if sampler else given:
            self.add(label)
        self._n_new_in_a_row = 0

    def find(self, label: Any) -> Label:
        """The class for a label. One that is new and allowed comes back as it is, for `add`."""
        try:
            label = self.known[label]
        except KeyError, TypeError:
            label = self._look_up(label)
            if label not in self.known:
                return label
        self._n_new_in_a_row = 0
        return label

    def _look_up(self, label: Any) -> Label:
        try:
            label = as_label(label)
            check_size(len(label) if isinstance(label, str) else 0)
            if label in self.known:
                return self.known[label]
            matches = self._by_meaning.get(meaning(label), ())
            if len(matches) > 1:
                raise ValueError(f"label {label!r:.80} could be any of the classes {matches}")
            if matches:
                return matches[0]
            self._check_new(label)
        except (TypeError, ValueError) as error:
            raise BadLabel(str(error)) from None
        return label

    def allows(self, label: Any) -> bool:
        try:
            self.find(label)
        except BadLabel:
            return False
        return True

    def add(self, label: Label) -> Label:
        """Make a label from `find` a class, if it is not one yet, and return the class."""
        if label not in self.known:
            self.known[label] = label
            self._n_new_in_a_row += 1
            self._by_meaning.setdefault(meaning(label), []).append(label)
        return self.known[label]

    def _check_new(self, label: Any) -> None:
        if self._sampler:
            self._sampler.check(label)
        if self._closed:
            raise unknown_label(label, self.known, "the model's classes")
        check_class_count(len(self.known) + 1)
        if self._n_new_in_a_row >= MOST_NEW_IN_A_ROW:
            raise ValueError(
                f"the last {MOST_NEW_IN_A_ROW} labels were all new, and so is {label!r:.80}; "
                "are they ids? If they are classes, list them in classes"
            )


class BinaryClasses(Classes):
    """False and True, or 0 and 1, as the first label that is named or comes has it."""

    def add(self, label: Label) -> Label:
        if isinstance(label, str):  # the model would take "0" for true, and so would its users
            label = spelling(label) == "true" if label.strip().isalpha() else meaning(label)
        for value in (False, True):
            super().add(value if isinstance(label, bool | np.bool_) else int(value))
        return self.known[label]

    def _check_new(self, label: Any) -> None:
        if meaning(label) not in (0, 1):
            raise unknown_label(label, self.known or (0, 1), "the binary model's classes")


def classes_of(
    model: Any, named: Iterable[Label] | None, saved: Iterable[Label], positive: Label = None
) -> Classes:
    """The classes of a model: those `named` by the user, or else any, starting with the `saved`."""
    sampler = find_sampler(model)
    classes = Classes(sampler, () if named is None else named, closed=named is not None)
    for label in filter(classes.allows, saved):  # a restart may have changed desired_dist
        classes.add(classes.find(label))
        classes.find(label)  # a saved class is no new one
    if isinstance(final := final_step(model), Thresholded):
        if positive not in (None, final.positive_class):
            raise ValueError(
                f"positive is {positive!r}, but Thresholded flags {final.positive_class!r}"
            )
        positive = final.positive
        if named is not None and positive is None and final.positive_class == 1:
            check_customary(classes.known)
    if positive is not None:
        _admit_positive(positive, classes, is_binary=bool(binary_name(model)))
    if not binary_name(model):
        return classes
    if misread := [label for label in classes.known if label not in (0, 1)]:
        raise ValueError(
            f"the model is binary and knows only the labels 0 and 1, not {misread}; "
            "use those, with parse to turn your labels into them, or a multi-class model"
        )
    return classes if len(classes.known) == 2 else BinaryClasses(None, classes.known)


def _admit_positive(positive: Label, classes: Classes, is_binary: bool) -> None:
    """Check the class to flag against the others. A new one sets how its labels are spelled."""
    if positive not in classes.known:
        if not classes.allows(positive) or classes.find(positive) != positive:
            raise ValueError(f"positive: {unknown_label(positive, classes.known, 'the classes')}")
        if not is_binary:
            classes.add(positive)


def meaning(label: Label) -> Any:
    if not isinstance(label, str):
        return label
    text = spelling(label)
    if number := _WHOLE_NUMBER.fullmatch(text):
        return int(number[1])
    return {"true": 1, "false": 0}.get(text, text)
