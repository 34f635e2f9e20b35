"""What may change between two runs on a checkpoint: the model's target, or the whole model."""

import logging
import pickle
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

from river import base

from streamsample.core.labels import Label
from streamsample.online.goals import GOALS, OF_A_BUDGET
from streamsample.online.models import check_classifier, dry_run, final_step, layers, relabels
from streamsample.online.refitted import Refitted
from streamsample.online.stacked import Stacked
from streamsample.online.thresholded import Thresholded
from streamsample.online.wrapper import TARGETS, Wrapper
from streamsample.service import migrations
from streamsample.service.classes import classes_of
from streamsample.service.errors import CheckpointError
from streamsample.service.features.types import Types
from streamsample.service.join.tables import Queue, Tables
from streamsample.service.scoring import calibrated
from streamsample.service.store.checkpoint import Checkpoint, FilePath, dumps

log = logging.getLogger(__package__)

OF_THE_OLD_MODEL = ("features", "learned_classes", "is_ready", "quality")
TRIED = 100  # waiting events

_MAY_CHANGE = "|".join([*TARGETS, *GOALS, *OF_A_BUDGET, "positive", "every"])
_TARGET_OR_ADDRESS = re.compile(rf"^ *({_MAY_CHANGE})=.*$| at 0x\w+", re.MULTILINE)


def go_on_with(model: Any, given: Any, description: str | None, path: FilePath) -> str | None:
    """Let a checkpoint's model aim for the target of `given`, and return the description to keep.

    Some models change their own parameters as they learn, so that is the first one.
    """
    wanted = describe(given)
    if _are_built_alike(model, given):
        _retarget(model, given)
        description = description or wanted
    if wanted.split() not in ((description or "").split(), describe(model).split()):
        log.warning(
            "%s holds another model than the one given, and goes on with its own; "
            "replace_model puts in a new one",
            path,
        )
    return description


def describe(model: Any) -> str:
    """The model's structure and parameters, but for those that a restart may change."""
    return _TARGET_OR_ADDRESS.sub("", repr(model))


def _are_built_alike(model: Any, other: Any) -> bool:
    return list(map(type, layers(model))) == list(map(type, layers(other)))


def _retarget(model: Any, given: Any) -> None:
    """Let a trained model aim for the mix of `given`, which is built in the same way."""
    for layer, pattern in zip(layers(model), layers(given), strict=True):
        if isinstance(layer, Stacked):
            for name in layer.models.keys() & pattern.models.keys():
                if _are_built_alike(layer.models[name], pattern.models[name]):
                    _retarget(layer.models[name], pattern.models[name])
            return
        if isinstance(layer, Wrapper | Refitted):
            target = {name: getattr(pattern, name) for name in layer._mutable_attributes}
            if any(getattr(layer, name) != value for name, value in target.items()):
                layer.mutate(target)
                log.info("%s now aims for %s", type(layer).__name__, target)
        for clone in _clones(layer):
            _retarget(clone, pattern._wrapped_model)


def _clones(layer: Any) -> Iterator[Any]:
    """The copies that learn in the place of a wrapper's model."""
    if relabels(layer):
        yield from layer.classifiers.values()
    elif isinstance(layer, base.Wrapper):
        yield from getattr(layer, "models", ())


def replace_model(checkpoint: FilePath, model: Any) -> None:
    """Put a new model, blank or trained, into a checkpoint whose writer has stopped.

    The source positions, the waiting events, the declared features and the counters stay. The old
    model is not loaded, so this also works when it no longer can be, as after an upgrade of river.
    The new one must take the features of the events that wait, or it is refused.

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
        old = migrations.upgraded(saved)
        state = {k: v for k, v in old.items() if k not in OF_THE_OLD_MODEL}
        classes = classes_of(model, None, ())
        if refused := [y for y in state["join"].get("labels", ()) if not classes.allows(y)]:
            raise ValueError(f"the new model cannot learn the join's labels {refused}")
        if types := old.get("features", {}).get("types"):
            state["features"] = {"types": Types(None, types).only_declared().state()}
        state["models"] = dumps((model, calibrated(model)))
        state["description"] = describe(model)
        if isinstance(final_step(model), Thresholded):  # it names the class itself
            state["positive"] = None
        tables = Tables(file, state["join"].get("tables", {}))
        migrations.fill_tables(tables, saved)
        _try_waiting_events(model, tables.queue, classes.known)
        state["join"] = state["join"] | {"tables": tables.state()}
        file.save(state, tables.changes())


def _try_waiting_events(model: Any, queue: Queue, classes: Iterable[Label]) -> None:
    step = (queue.end - queue.first) // TRIED + 1
    for row in map(queue.get, range(queue.first, queue.end, step)):
        if row and row.body:
            id, x = pickle.loads(row.body)
            try:
                dry_run(model, [x], classes)
            except Exception as error:
                raise ValueError(
                    f"the new model cannot take the waiting event {id!r:.80}, {x!r:.200}: "
                    f"{error!r:.200}; a step such as compose.Discard can leave out a feature"
                ) from error
