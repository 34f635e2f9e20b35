"""One predict-then-learn pass of several models over a stream."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from operator import length_hint
from typing import Any

from tqdm.auto import tqdm

from streamsample._utils.checks import check_number
from streamsample.core.labels import Label
from streamsample.evaluate.backtest import backtest
from streamsample.evaluate.comparison import Comparison
from streamsample.evaluate.direct import play
from streamsample.evaluate.history import Fields, Truth, read_history
from streamsample.online.models import check_classifier, final_step
from streamsample.online.thresholded import Thresholded
from streamsample.online.wrapper import check_distinct
from streamsample.service.audit import check_audit_rate
from streamsample.service.features.types import Declared
from streamsample.service.join import Join
from streamsample.service.join.state import in_clock_units


def compare(
    models: Mapping[str, Any] | Sequence[Any],
    stream: Any,
    *,
    label: str = "y",
    time: str | None = None,
    label_time: str | None = None,
    delay: int | timedelta = 0,
    join: Join | None = None,
    features: Declared | None = None,
    positive: Label = None,
    miss_cost: float = 1.0,
    audit_rate: float | None = None,
    warm_up: int | timedelta = 0,
    progress: bool = True,
) -> Comparison:
    """Score river classifiers side by side: each predicts an event, and later learns it.

    Given `time`, `join` or `audit_rate`, this is a backtest. Each model runs in the service's own
    learner, with its checks, calibration, decision and join, and the history is held in memory.
    Otherwise the models are asked and taught directly. Either way they are trained in place, and
    every prediction is kept, at 8 bytes for each model, event and class.

    Parameters
    ----------
    models
        Classifiers or pipelines by name, or a list of them.
    stream
        ``(x, y)`` pairs, dicts, or a pandas, polars or Arrow data frame. It is read once.
    label
        The field of a dict or a frame that holds the class.
    time, label_time
        The fields that say when an event came, and when its label did. A label with no time
        never came, but its event is still judged by it.
    delay
        Instead of `label_time`: how many further events come before each label, or how long.
    join
        The service's `Join`. Its default label is also the truth of an event that has no label.
    features
        The types of some or all features, as in `run`. A cell that does not fit its feature's type
        is named in a warning. A backtest rejects its event, and otherwise it counts as missing.
    positive
        The class that the scores are for. By default it is the one that a `Thresholded` among the
        models names, or 1 if the labels are 0 and 1, -1 and 1, or booleans. Other pairs of labels
        need it. Without it, three classes or more have the mean average precision and ROC AUC of
        all but the largest, and the other scores of the rarest.
    miss_cost
        For the score ``cost``: how many false alarms a miss costs.
    audit_rate
        Backtest a service that gets labels only for its alerts, and for this share of the other
        events, which may be 0. In the `warm_up`, all events get theirs.
    warm_up
        Leave the first so many events, or so long a time, out of the scores. The models still
        learn from them.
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
    _check_timing(time, label_time, delay, join)
    is_timed = isinstance(warm_up, timedelta)
    check_number(in_clock_units(warm_up), "warm_up", at_least=0, whole=not is_timed)
    if is_timed and time is None:
        raise ValueError("a timedelta as warm_up needs the events' time; name its field in time")
    check_number(miss_cost, "miss_cost")
    if audit_rate not in (None, 0):
        check_audit_rate(audit_rate)
    named = _named(models)
    fields = Fields(label, time, label_time)
    truth = Truth(_flagged_by(named.values()) if positive is None else positive, warm_up)
    is_hidden = None if progress else True  # given None, tqdm looks for a terminal
    shown = partial(tqdm, unit=" events", disable=is_hidden)
    if time is None and join is None and audit_rate is None:
        assert not isinstance(delay, timedelta)
        total = getattr(stream, "n_samples", None)  # river's data sets have no len
        events = fields.events(stream, needs_labels=True)
        runs = play(
            named, shown(events, total=total or length_hint(stream) or None), delay, features, truth
        )
    else:
        join = join or Join()
        history = read_history(fields, stream, None if label_time else delay, join, truth)
        runs = backtest(named, shown(history), join, features, truth, audit_rate)
    return Comparison(runs, truth, miss_cost)


def _check_timing(
    time: str | None, label_time: str | None, delay: int | timedelta, join: Join | None
) -> None:
    is_timed = isinstance(delay, timedelta)
    check_number(in_clock_units(delay), "delay", at_least=0, whole=not is_timed)
    if join is not None and not isinstance(join, Join):
        raise TypeError(f"join must be a streamsample.service.Join, got {join!r:.80}")
    if label_time is not None and delay:
        raise ValueError("give label_time or delay, not both")
    if time is None and (label_time is not None or is_timed or (join and join.is_timed)):
        raise ValueError("label_time and a timedelta need the events' time; name its field in time")


def _flagged_by(models: Iterable[Any]) -> Label:
    finals = map(final_step, models)
    named = {final.positive for final in finals if isinstance(final, Thresholded)} - {None}
    return named.pop() if len(named) == 1 else None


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
    check_distinct(models.values())
    return dict(models)
