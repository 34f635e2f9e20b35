"""Starts a learner afresh, or from a checkpoint and the set-up that a restart brings."""

from __future__ import annotations

import logging
import os
from typing import Any

from streamsample.service import models, scoring, upgrade
from streamsample.service.join import Join
from streamsample.service.join.prior import LatePrior
from streamsample.service.keeper import Keeper
from streamsample.service.learner import Learner, Settings
from streamsample.service.store.checkpoint import (
    Checkpoint,
    FilePath,
    State,
    read_models,
    read_state,
)
from streamsample.service.store.database import Database
from streamsample.service.store.pickles import dump_models

log = logging.getLogger(__package__)

NOTES = ("positions", "label_field", "description")


def open_keeper(model: Any, path: FilePath | None, settings: Settings) -> Keeper:
    if path is None:
        return _new_keeper(model, Database(), settings, {})
    checkpoint = Checkpoint(path)
    try:
        if saved := checkpoint.read():
            return _resumed_keeper(model, checkpoint, settings, saved)
        dump_models(model)  # fail now, not after an hour's learning
        return _new_keeper(model, checkpoint, settings, {"description": models.describe(model)})
    except BaseException:
        checkpoint.close()
        raise


def _new_keeper(model: Any, database: Database, settings: Settings, notes: State) -> Keeper:
    learner = Learner(model, scoring.calibrated(model), settings, database, {})
    return Keeper(learner, database, notes)


def _resumed_keeper(given: Any, checkpoint: Checkpoint, settings: Settings, saved: State) -> Keeper:
    model, scorer = read_models(checkpoint.path, saved)
    state = upgrade.state(saved)
    notes = {name: state[name] for name in NOTES if name in state}
    # Some models change their own parameters as they learn, so the first description is kept.
    description = models.describe(given)
    if models.are_built_alike(model, given):
        models.retarget(model, given)
        notes.setdefault("description", description)
    if description not in (notes.get("description"), models.describe(model)):
        log.warning(
            "%s holds another model than the one given, and goes on with its own; "
            "replace_model puts in a new one",
            checkpoint.path,
        )
    learner = Learner(model, scoring.calibrated(scorer), settings, checkpoint, state)
    upgrade.fill_tables(learner.room.tables, saved)
    log.info("Resumed from %s: %s", checkpoint.path, learner.counters)
    return Keeper(learner, checkpoint, notes, os.path.getmtime(checkpoint.path))


def read_keeper(path: FilePath) -> Keeper:
    """A learner that scores as the checkpoint's does, with an empty join of its own."""
    saved = read_state(path)
    model, scorer = read_models(path, saved)
    state = upgrade.state(saved)
    database = Database()
    settings = Settings(Join(), max_features=state["max_features"])
    learner = Learner(model, scoring.calibrated(scorer), settings, database, state | {"join": {}})
    prior = state["join"].get("prior", {})
    learner.prior = LatePrior(prior.get("default"), 1, prior)
    return Keeper(learner, database, {}, os.path.getmtime(path))
