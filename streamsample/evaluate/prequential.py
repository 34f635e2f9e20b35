"""One predict-then-learn pass of several models over a stream."""

from __future__ import annotations

from array import array
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from time import perf_counter
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from streamsample._utils.checks import check_number
from streamsample.core.labels import Label, as_label, check_class_count, unknown_label
from streamsample.evaluate.comparison import Comparison, Run
from streamsample.evaluate.training import updates_of
from streamsample.online.models import check_classifier
from streamsample.online.wrapper import live_layers

SNAPSHOT_EVERY = 100  # events


def compare(
    models: Mapping[str, Any] | Sequence[Any],
    stream: Iterable[tuple[Any, Label]],
    *,
    delay: int = 0,
    positive: Label = None,
    progress: bool = True,
) -> Comparison:
    """Score river classifiers side by side: each predicts an event, then learns it.

    The models are trained in place. Every prediction is kept, at 8 bytes for each model, event
    and class.

    Parameters
    ----------
    models
        Classifiers or pipelines by name, or a list of them.
    stream
        ``(x, y)`` pairs. It is read once.
    delay
        How many further events are predicted before an event's label is learned.
    positive
        The class that average precision and ROC AUC are for. By default the rarer of two, or
        the mean over all classes if there are more.
    progress
        Show a progress bar, if the output is a terminal or a notebook.

    Examples
    --------
    >>> from river import datasets, naive_bayes
    >>> from streamsample import RandomUnderSampler
    >>> models = {
    ...     "plain": naive_bayes.GaussianNB(),
    ...     "under": RandomUnderSampler(naive_bayes.GaussianNB(), seed=1),
    ... }
    >>> table = compare(models, datasets.Shuttle().take(2_000), delay=10)
    >>> table["plain"]["updates"], round(table["under"]["trained_mix"][1], 1)
    (2000, 0.5)
    """
    check_number(delay, "delay", at_least=0, whole=True)
    named = _named(models)
    classes: dict[Label, int] = {}
    truth = array("i")
    waiting: deque[tuple[Any, Label]] = deque()
    total = getattr(stream, "n_samples", None)  # river's data sets have no len
    is_hidden = None if progress else True  # given None, tqdm looks for a terminal
    with ExitStack() as stack:
        entries = [
            _Entry(model, stack.enter_context(updates_of(model))) for model in named.values()
        ]
        for x, y in tqdm(stream, total=total, unit=" events", disable=is_hidden):
            y = as_label(y)
            if y not in classes:
                check_class_count(len(classes) + 1)
                classes[y] = len(classes)
            truth.append(classes[y])
            waiting.append((dict(x) if delay and isinstance(x, dict) else x, y))
            due = waiting.popleft() if len(waiting) > delay else None
            for entry in entries:
                entry.predict(x)
                if due:
                    entry.learn(*due)
                if len(truth) % SNAPSHOT_EVERY == 0:
                    entry.snapshot()
        for entry in entries:
            for event in waiting:
                entry.learn(*event)
            entry.snapshot()
    if len(classes) < 2:
        raise ValueError(f"the stream must show two classes or more, and it showed {list(classes)}")
    if positive is not None and positive not in classes:
        raise unknown_label(positive, classes, "the stream's classes")
    runs = {name: entry.finish(classes) for name, entry in zip(named, entries, strict=True)}
    return Comparison(runs, list(classes), np.array(truth), positive, SNAPSHOT_EVERY)


def _named(models: Mapping[str, Any] | Sequence[Any]) -> dict[str, Any]:
    if not isinstance(models, Mapping):
        if not isinstance(models, list | tuple):
            raise TypeError(f"models must be a dict or a list of classifiers, got {models!s:.80}")
        names = Counter(map(str, models))
        models = {f"{m}" if names[str(m)] == 1 else f"{m} #{i}": m for i, m in enumerate(models, 1)}
    if not models:
        raise ValueError("there are no models to compare")
    for name, model in models.items():
        check_classifier(model, f"model {name!r}")
    cores = [[*live_layers(model)][-1] for model in models.values()]
    if len(set(map(id, cores))) < len(cores):
        raise ValueError("one model is given twice, perhaps inside another; give a clone of it")
    return dict(models)


class _Entry:
    """One model, and what it has said and done so far."""

    def __init__(self, model: Any, updates: Any) -> None:
        self.model = model
        self.updates = updates
        self.learned: Counter[Label] = Counter()
        self.probas: dict[Label, array[float]] = {}
        self.n_events = 0
        self.seconds = 0.0
        self.trained: list[Counter[Label] | None] = []

    def predict(self, x: Any) -> None:
        start = perf_counter()
        try:
            proba = self.model.predict_proba_one(x)
        except NotImplementedError:
            proba = {self.model.predict_one(x): 1.0}
        self.seconds += perf_counter() - start
        for label in proba:
            if label not in self.probas:
                self.probas[label] = array("d", bytes(8 * self.n_events))
        for label, column in self.probas.items():
            column.append(proba.get(label, 0.0))
        self.n_events += 1

    def learn(self, x: Any, y: Label) -> None:
        start = perf_counter()
        self.model.learn_one(x, y)
        self.seconds += perf_counter() - start
        self.learned[y] += 1

    def snapshot(self) -> None:
        self.trained.append(self.updates(self.learned))

    def finish(self, classes: Iterable[Label]) -> Run:
        never = np.zeros(self.n_events)
        probas = np.column_stack([self.probas.get(label, never) for label in classes])
        if self.trained[-1] is None:
            return Run(probas, None, self.seconds)
        trained = [
            [counts[label] for label in classes] for counts in self.trained if counts is not None
        ]
        return Run(probas, np.array(trained), self.seconds)
