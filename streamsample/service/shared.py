"""A model that threads and asyncio tasks can share."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterable, Mapping
from typing import Any, Self

from streamsample.core.labels import Label
from streamsample.core.targets import check_number
from streamsample.online.models import check_classifier
from streamsample.service.checkpoint import (
    Checkpoint,
    FilePath,
    dump_models,
    load_models,
    read_state,
)
from streamsample.service.errors import BadEvent, CheckpointError
from streamsample.service.join import Join
from streamsample.service.learner import Learner
from streamsample.service.records import Counters, Score

log = logging.getLogger(__package__)

_NO_EVENT = object()


class SharedModel:
    """Predicts, learns and joins late labels, for any number of threads or asyncio tasks.

    Bad input raises `BadEvent` before it reaches the model. Used as a context manager, it saves
    and closes its checkpoint at the end.

    Parameters
    ----------
    model
        A river classifier or pipeline, with or without a sampler. It is trained in place, so
        leave it alone meanwhile. If the checkpoint exists, the model in there is used instead.
    checkpoint
        The file to resume from and to `save` to. Loading it unpickles, so it must be trusted.
    join
        How long events and labels wait for each other; see `Join` for the default.
    classes
        The only labels to accept, for a model whose sampler has no `desired_dist` to list them.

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

    def __init__(
        self,
        model: Any,
        checkpoint: FilePath | None = None,
        *,
        join: Join | None = None,
        classes: Iterable[Label] | None = None,
    ) -> None:
        check_classifier(model, "model")
        self._lock = threading.Lock()
        self._saving = threading.Lock()  # keeps an older state from replacing a newer one
        self._in_loop = False  # then the model is ahead of the source's position
        self._checkpoint = None if checkpoint is None else Checkpoint(checkpoint)
        try:
            saved = self._checkpoint and self._checkpoint.read()
            self._learner = Learner(model, join or Join(), classes, saved or {})
            if saved:
                log.info("Resumed from %s: %s", checkpoint, self.counters)
                if repr(self.model) != repr(model):
                    log.warning("%s holds another model than the one given; using it", checkpoint)
            elif self._checkpoint:
                dump_models(model)  # fail now, not after an hour's learning
        except BaseException:
            self._release()
            raise

    def predict(self, x: Mapping[Any, Any], id: Any = None) -> Score:
        """Score an event. Under an `id`, it is learned once that id's label has come too."""
        return self._take(x, None, id, scored=True)

    def label(self, id: Any, y: Label) -> None:
        """Give the label for `id`, before or after its event. Only the first counts."""
        self._take(_NO_EVENT, y, id)

    def learn(self, x: Mapping[Any, Any], y: Label, rate: float = 1.0) -> None:
        """Learn a labelled event now. `rate` is how often its class was used upstream."""
        if rate != 1.0:
            check_number(rate, "rate")
        self._take(x, y, None, rate)

    def _take(self, x: Any, y: Any, id: Any, rate: float = 1.0, scored: bool = False) -> Any:
        with self._lock:
            try:
                if y is None and not scored:
                    raise BadEvent("the label is missing")
                if isinstance(x, dict | Mapping):
                    x = dict(x)  # it may wait in the join, while its caller changes it
                elif x is not _NO_EVENT:
                    raise BadEvent(f"features must be a mapping, got {x!r:.80}")
                elif id is None:
                    raise BadEvent("the id is missing")
                else:
                    x = None
                return self._learner.take(x, y, id, None, rate, scored)
            except BadEvent:
                self._learner.counters.rejected += 1
                raise

    @property
    def model(self) -> Any:
        """The river model itself, which is not safe to use while others are; see `snapshot`."""
        return self._learner.model

    @property
    def counters(self) -> Counters:
        """The `Counters` at this moment."""
        with self._lock:
            return self._learner.current_counters()

    def snapshot(self) -> Any:
        """A copy of the river model as it is between two events."""
        with self._lock:
            frozen = dump_models(self.model)
        return load_models(frozen)

    def save(self) -> None:
        """Write the checkpoint. Others wait while the model is pickled, but not for the disk."""
        self._save(by_loop=False)

    def _save(self, by_loop: bool) -> None:
        if self._checkpoint is None:
            raise CheckpointError("this SharedModel was given no checkpoint")
        with self._saving:
            with self._lock:
                if self._in_loop and not by_loop:
                    raise CheckpointError("only the loop that is feeding this model can save it")
                state = self._learner.state()
            self._checkpoint.write(state)

    def close(self) -> None:
        """Save, and let another writer have the checkpoint."""
        try:
            if self._checkpoint and self._checkpoint.is_open and not self._in_loop:
                self.save()
        finally:
            self._release()

    def _release(self) -> None:
        if self._checkpoint:
            with self._saving:
                self._checkpoint.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def load(checkpoint: FilePath) -> SharedModel:
    """The model in a checkpoint, to inspect or to serve from, even while its writer runs.

    It has the checkpoint's calibration and counters, an empty join, and no way to save. Loading
    unpickles, which can run any code: load only files that you trust.
    """
    saved = read_state(checkpoint)
    shared = SharedModel(saved["models"][0])
    shared._learner = Learner(None, Join(), None, {**saved, "join": None})
    return shared
