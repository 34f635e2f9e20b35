"""A model that threads and asyncio tasks can share."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Self

from streamsample._utils.checks import check_number
from streamsample.core.labels import Label
from streamsample.online.models import check_classifier
from streamsample.service.errors import BadEvent
from streamsample.service.features.names import MAX_FEATURES
from streamsample.service.feed import Feed
from streamsample.service.join import Join
from streamsample.service.keeper import Keeper
from streamsample.service.learner import Settings
from streamsample.service.opening import open_keeper, read_keeper
from streamsample.service.quality import Quality
from streamsample.service.records import Correction, Counters, Score
from streamsample.service.status import Status
from streamsample.service.store.checkpoint import FilePath
from streamsample.service.store.pickles import dump_models

_NO_EVENT = object()


class SharedModel:
    """Predicts, learns and joins late labels, for any number of threads or asyncio tasks.

    Bad input raises `BadEvent` before it reaches the model. Used as a context manager, it saves
    and closes its checkpoint at the end.

    Parameters
    ----------
    model
        A river classifier or pipeline, with or without a sampler. It is trained in place, so
        leave it alone meanwhile. If the checkpoint exists, the model in there is used instead,
        with the desired mix and the threshold's goal of this one; see also `replace_model`.
    checkpoint
        The file to resume from and to `save` to. Loading it unpickles, so it must be trusted.
    join
        How long events and labels wait for each other. By default, for 100,000 later events.
    classes
        The only labels to accept, for a model whose sampler has no `desired_dist` to list them.
    max_features
        The most feature names that the model may meet. One event may have half as many.

    Examples
    --------
    >>> from river import linear_model
    >>> from streamsample import RandomUnderSampler
    >>> shared = SharedModel(RandomUnderSampler(linear_model.LogisticRegression(), seed=1))
    >>> shared.predict({"amount": 1.5}, id="a7").probabilities
    {False: 0.5, True: 0.5}
    >>> shared.label("a7", "true")
    >>> shared.label("a7", 1)
    >>> print(shared.counters)
    1 learned, 1 scored, 1 repeated
    """

    _keeper: Keeper

    def __init__(
        self,
        model: Any,
        checkpoint: FilePath | None = None,
        *,
        join: Join | None = None,
        classes: Iterable[Label] | None = None,
        max_features: int = MAX_FEATURES,
    ) -> None:
        check_classifier(model, "model")
        check_number(max_features, "max_features", at_least=2, whole=True)
        settings = Settings(join or Join(), classes, max_features)
        self._keeper = open_keeper(model, checkpoint, settings)

    def predict(self, x: Mapping[Any, Any] | str, id: Any = None) -> Score:
        """Score an event. Under an `id`, it waits in the join, to be learned with its label."""
        return self._take(x, None, id, scored=True)

    def label(self, id: Any, y: Label) -> Correction | None:
        """Give the label for `id`, before or after its event. A changed one is a `Correction`."""
        return self._take(_NO_EVENT, y, id)

    def learn(self, x: Mapping[Any, Any] | str, y: Label, rate: float = 1.0) -> None:
        """Learn a labelled event now. `rate` is how often its class was used upstream."""
        if rate != 1.0:
            check_number(rate, "rate")
        self._take(x, y, None, rate)

    def _take(self, x: Any, y: Any, id: Any, rate: float = 1.0, scored: bool = False) -> Any:
        keeper = self._keeper
        with keeper.locked() as learner:
            try:
                if y is None and not scored:
                    raise BadEvent("the label is missing")
                result: Any = learner.take(_features(x, id), y, id, None, rate, scored)
            except BadEvent:
                learner.counters.rejected += 1
                raise
            if learner.outbox:
                corrections = [news for news in learner.outbox if isinstance(news, Correction)]
                result = result or next(iter(corrections), None)
                learner.outbox.clear()
        if id is not None:
            keeper.relieve_memory()
        return result

    # These two serve the loop and the collector, so they have no entry in the reference.

    def feed(self, kind: str, label: str, *, with_ids: bool, alone: bool) -> Feed:
        return Feed(self._keeper, kind, label, with_ids, alone)

    def status(self) -> Status:
        return self._keeper.status()

    @property
    def model(self) -> Any:
        """The river model itself, which is not safe to use while others are; see `snapshot`."""
        return self._keeper.learner.model

    @property
    def counters(self) -> Counters:
        """The `Counters` at this moment."""
        with self._keeper.locked() as learner:
            return replace(learner.counters)

    def quality(self, positive: Label = None) -> Quality:
        """The `Quality` of the recent scores, by default for the flagged or the rare class."""
        with self._keeper.locked() as learner:
            return learner.quality(positive)

    def snapshot(self) -> Any:
        """A copy of the river model as it is between two events."""
        with self._keeper.locked() as learner:
            frozen = dump_models(learner.model)
        return pickle.loads(frozen)

    def save(self) -> None:
        """Write the checkpoint. Others wait while the model is pickled, but not for the disk."""
        self._keeper.save()

    def close(self, save: bool = True) -> None:
        """Save, unless told not to, and let another writer have the checkpoint."""
        self._keeper.close(save)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _features(x: Any, id: Any) -> Any:
    if x is _NO_EVENT:
        if id is None:
            raise BadEvent("the id is missing")
        return None
    if isinstance(x, str):
        return x
    if not hasattr(x, "keys"):
        raise BadEvent(f"features must be a mapping, got {x!r:.80}")
    return dict(x)  # a model may keep it, while its caller changes it


def load(checkpoint: FilePath) -> SharedModel:
    """The model in a checkpoint, to inspect or to serve from, even while its writer runs.

    It has the checkpoint's calibration and counters, but not its waiting events, and no way to
    save; a `Replica` also picks up later saves. Loading unpickles, which can run any code: load
    only files that you trust.
    """
    shared = SharedModel.__new__(SharedModel)
    shared._keeper = read_keeper(checkpoint)
    return shared
