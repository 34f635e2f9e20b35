"""Turns the state of a format 1 checkpoint, whose join was all in memory, into today's."""

from __future__ import annotations

import pickle
from math import inf
from typing import Any

from streamsample.service.features.names import MAX_FEATURES
from streamsample.service.join.ids import EARLY_LABEL, EVENT, Entry, key_of
from streamsample.service.join.queue import NO_LABEL, Row
from streamsample.service.join.room import UNKNOWN_LABEL
from streamsample.service.join.tables import Tables
from streamsample.service.store.checkpoint import State
from streamsample.service.store.pickles import PROTOCOL

FEW_EVENTS = 500  # that do the prior no harm, even if they are all of one class


def state(saved: State) -> State:
    """A saved state in today's form, but for the join's rows, which `fill_tables` adds."""
    if saved["format"] != 1:
        return saved
    old = saved["join"]
    has_ids = bool(old["waiting"] or old["finished"])
    counters = {**saved["counters"], "waiting": len(old["waiting"])}
    return {
        **saved,
        "counters": counters,
        "max_features": MAX_FEATURES,
        "labels_come_apart": bool(old["waiting"]),
        "features": _features(saved["features"]),
        "join": _join(old) if has_ids else {},
    }


def _features(old: dict[str, Any]) -> dict[str, Any]:
    return {
        "is_provisional": False,
        "names": {"known": old["numeric"] + [name for name, _ in old["others"]]},
        "ranges": [(name, ()) for name in old["numeric"]],
        "taken": [(name, kind) for name, kinds in old["others"] for kind in kinds],
    }


def _join(old: dict[str, Any]) -> dict[str, Any]:
    labels = [y for _, (_, x, y, _) in old["waiting"] if x is None]
    has_started = _has_started(old)
    return {
        "has_ids": True,
        "timed": old["timed"],
        "clock": {"now": old["now"] if has_started else -inf, "support": len(old["waiting"])},
        "undated_from": None if has_started else 0,
        "admission": {"labels": len(labels)},
        "labels": list(dict.fromkeys(labels)),
        "inherited_until": len(old["waiting"]) if len(old["waiting"]) > FEW_EVENTS else 0,
    }


def _has_started(old: dict[str, Any]) -> bool:
    """A timed clock stood at 0 until the first timestamp."""
    return bool(old["now"] or not old["timed"])


def fill_tables(tables: Tables, saved: State) -> None:
    if saved["format"] != 1:
        return
    old = saved["join"]
    codes = {y: code for code, y in enumerate(_join(old)["labels"])}
    for id, (since, was_labelled) in old["finished"]:
        code = UNKNOWN_LABEL if was_labelled else NO_LABEL
        tables.ids.put(Entry(key_of(id), EVENT, -1, since, code))
    for id, (since, x, y, rate) in old["waiting"]:
        code = codes.get(y, NO_LABEL)
        kind = EARLY_LABEL if x is None else EVENT
        body = None if x is None else pickle.dumps((id, x), PROTOCOL)
        tables.ids.put(Entry(key_of(id), kind, tables.queue.end, since, code))
        tables.queue.append(Row(since if _has_started(old) else inf, code, rate, 0, body))
