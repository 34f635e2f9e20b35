"""Turns the state in a checkpoint of an earlier format into today's.

Nothing here is needed to follow the rest of the service.
"""

import pickle
from collections.abc import Mapping
from math import inf
from typing import Any

from streamsample.service.features.names import MAX_FEATURES
from streamsample.service.features.outliers import SETTLED_AFTER
from streamsample.service.features.types import NUMBER
from streamsample.service.join.clock import RECENT
from streamsample.service.join.ids import EARLY_LABEL, EVENT, Entry, key_of
from streamsample.service.join.state import UNKNOWN_LABEL, Due, JoinState
from streamsample.service.join.tables import NO_LABEL, Row, Tables
from streamsample.service.store.checkpoint import PROTOCOL, State

FEW_EVENTS = 500  # that do the prior no harm, even if they are all of one class
INHERITED_EVERY = 4


def upgraded(saved: State) -> State:
    """A saved state in today's form, but for format 1's rows, which `fill_tables` adds."""
    if saved["format"] == 1:
        saved = _from_format_1(saved)
    return _from_format_2(saved) if saved["format"] < 3 else saved


def _from_format_2(saved: State) -> State:
    state = saved | {"join": _join_from_2(saved["join"]) if saved["join"].get("has_ids") else {}}
    if "features" in saved:  # `replace_model` leaves none
        state["features"] = _features_from_2(saved["features"])
    if "label_field" in saved:
        field = state["label_field"] = dict(saved["label_field"])
        field["source"] = field.pop("kind")
        del field["other_fields"]
    return state


def _features_from_2(old: dict[str, Any]) -> dict[str, Any]:
    """A feature that has had values of only one type keeps that."""
    kinds: dict[Any, set[str]] = {name: {NUMBER} for name, _ in old["ranges"]}
    for name, kind in old["taken"]:
        if name in old["names"]["known"] or name in kinds:
            kinds.setdefault(name, set()).add(kind)
    ranges = [(name, fields[:3]) for name, fields in old["ranges"] if fields and fields[2]]
    return {
        "is_provisional": old["is_provisional"],
        "names": old["names"],
        "types": {"fixed": {name: min(had) for name, had in kinds.items() if len(had) == 1}},
        "ranges": [(name, (low, high, min(n, SETTLED_AFTER))) for name, (low, high, n) in ranges],
    }


def _join_from_2(old: dict[str, Any]) -> dict[str, Any]:
    clock = old["clock"]
    pace = old.get("pace", {})
    undated = () if old["undated_from"] is None else range(old["undated_from"], _queue_end(old))
    return old | {
        "clock": {
            "now": clock["now"],
            "has_stamps": clock.get("has_timestamps", False),
            "recent": [clock["now"]] if clock["now"] > -inf else [],
            "n_agreed": clock["support"],
        },
        "pace": pace | {"n_skipped": pace.get("passed_over", 0)},
        "n_in_time": pace.get("default_labels", 0) + pace.get("other_labels", 0),
        "next": old.get("turn", 0),
        "ahead": [(1 - RECENT if clock["now"] == -inf else 0, seq) for seq in undated],
    }


def _queue_end(join: dict[str, Any]) -> int:
    return join["tables"]["queue"][1] if "tables" in join else join["n_rows"]


def _from_format_1(saved: State) -> State:
    """Its join was all in memory."""
    old = saved["join"]
    numeric = saved["features"]["numeric"]
    others = saved["features"]["others"]
    return {
        **saved,
        "counters": {**saved["counters"], "waiting": len(old["waiting"])},
        "max_features": MAX_FEATURES,
        "labels_come_apart": bool(old["waiting"]),
        "features": {
            "is_provisional": False,
            "names": {"known": numeric + [name for name, _ in others]},
            "ranges": [(name, ()) for name in numeric],
            "taken": [(name, kind) for name, kinds in others for kind in kinds],
        },
        "join": _join_from_1(old) if old["waiting"] or old["finished"] else {},
    }


def _join_from_1(old: dict[str, Any]) -> dict[str, Any]:
    labels = [y for _, (_, x, y, _) in old["waiting"] if x is None]
    has_started = _has_started(old)
    n_rows = len(old["waiting"])
    return {
        "has_ids": True,
        "timed": old["timed"],
        "n_rows": n_rows,
        "clock": {"now": old["now"] if has_started else -inf, "support": n_rows},
        "undated_from": None if has_started else 0,
        "admission": {"labels": len(labels)},
        "labels": list(dict.fromkeys(labels)),
        "inherited_until": n_rows if n_rows > FEW_EVENTS else 0,
    }


def _has_started(old: dict[str, Any]) -> bool:
    """A timed clock stood at 0 until the first timestamp."""
    return bool(old["now"] or not old["timed"])


def fill_tables(tables: Tables, saved: State) -> None:
    if saved["format"] != 1:
        return
    old = saved["join"]
    codes = {y: code for code, y in enumerate(_join_from_1(old)["labels"])}
    for id, (since, was_labelled) in old["finished"]:
        code = UNKNOWN_LABEL if was_labelled else NO_LABEL
        tables.ids.put(Entry(key_of(id), EVENT, -1, since, code))
    for id, (since, x, y, rate) in old["waiting"]:
        code = codes.get(y, NO_LABEL)
        kind = EARLY_LABEL if x is None else EVENT
        body = None if x is None else pickle.dumps((id, x), PROTOCOL)
        tables.ids.put(Entry(key_of(id), kind, tables.queue.end, since, code))
        tables.queue.append(Row(since if _has_started(old) else inf, code, rate, 0, body))


def join_type(state: Mapping[str, Any]) -> type[JoinState]:
    return InheritedJoin if state.get("inherited_until") else JoinState


class InheritedJoin(JoinState):
    """Format 1 learned an event when its label came, so those it left waiting lack the quick class.

    In one stretch they would ruin the prior, so they are set aside, and spread among later ones.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        *_, state, _ = arguments
        self._until: int = state["inherited_until"]
        self._owes_one = False

    def state(self) -> dict[str, Any]:
        return super().state() | {"inherited_until": self._until}

    def next_due(self) -> Due | None:
        aside = self.tables.inherited
        if self._owes_one and (row := aside.get(aside.first)):
            return Due(-1, row, self.label_of(row.code))
        while (due := super().next_due()) and due.seq < self._until:
            aside.append(due.row)
            super().release(due, was_refused=True)
            self.counts.waiting += 1
        return due

    def release(self, due: Due, was_refused: bool) -> None:
        self._owes_one = due.seq % INHERITED_EVERY == 0
        if due.seq >= 0:
            super().release(due, was_refused)
            return
        if not was_refused:
            self._count_outcome(due)
        self.tables.inherited.remove(self.tables.inherited.first)
        self.counts.waiting -= 1
