"""Puts a new model into a checkpoint."""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from contextlib import closing
from typing import Any

from streamsample.core.labels import Label
from streamsample.online.models import check_classifier
from streamsample.service import models, scoring, upgrade
from streamsample.service.classes import classes_of
from streamsample.service.errors import CheckpointError
from streamsample.service.join.queue import Queue
from streamsample.service.join.tables import Tables
from streamsample.service.store.checkpoint import Checkpoint, FilePath
from streamsample.service.store.pickles import dump_models

OF_THE_OLD_MODEL = ("features", "learned_classes", "is_ready", "quality")
TRIED = 100  # waiting events


def replace_model(checkpoint: FilePath, model: Any) -> None:
    """Put a new model, blank or trained, into a checkpoint whose writer has stopped.

    The source positions, the waiting events and the counters stay. The old model is not loaded,
    so this also works when it no longer can be, as after an upgrade of river. The new one must
    take the features of the events that wait, or it is refused.

    The quality and the calibration start afresh, but the correction for late labels stays. So if
    many labels come after `max_age`, train the new model on the labels as they stood at that age.
    With the final ones, its mean is too high at first, and then too low for a while.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from river import linear_model, naive_bayes
    >>> from streamsample.service import SharedModel, load
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "model.checkpoint")
    ...     SharedModel(linear_model.LogisticRegression(), path).close()
    ...     replace_model(path, naive_bayes.GaussianNB())
    ...     print(load(path).model)
    GaussianNB
    """
    check_classifier(model, "model")
    with closing(Checkpoint(checkpoint)) as file:
        if not (saved := file.read()):
            raise CheckpointError(f"{file.path} does not exist, so there is no model to replace")
        state = {k: v for k, v in upgrade.state(saved).items() if k not in OF_THE_OLD_MODEL}
        classes = classes_of(model, None, ())
        if refused := [y for y in state["join"].get("labels", ()) if not classes.allows(y)]:
            raise ValueError(f"the new model cannot learn the join's labels {refused}")
        state["models"] = dump_models((model, scoring.calibrated(model)))
        state["description"] = models.describe(model)
        tables = Tables(file, state["join"].get("tables", {}))
        upgrade.fill_tables(tables, saved)
        _try_waiting_events(model, tables.queue, classes.known)
        state["join"] = state["join"] | {"tables": tables.state()}
        file.save(state, tables.changes())


def _try_waiting_events(model: Any, queue: Queue, classes: Iterable[Label]) -> None:
    step = (queue.end - queue.first) // TRIED + 1
    for row in map(queue.get, range(queue.first, queue.end, step)):
        if row and row.body:
            id, x = pickle.loads(row.body)
            try:
                models.dry_run(model, [x], classes)
            except Exception as error:
                raise ValueError(
                    f"the new model cannot take the waiting event {id!r:.80}, {x!r:.200}: "
                    f"{error!r:.200}; a step such as compose.Discard can leave out a feature"
                ) from error
