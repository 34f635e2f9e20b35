"""`run`, which sets up a loop from its arguments."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from streamsample._utils.checks import check_number
from streamsample.core.labels import Label
from streamsample.service.events import EventReader, Parse
from streamsample.service.features.names import MAX_FEATURES
from streamsample.service.iterables import ItemReader
from streamsample.service.join import Join
from streamsample.service.loop import Loop, Sinks
from streamsample.service.quality import Quality
from streamsample.service.records import Counters
from streamsample.service.rejections import MAX_REJECTIONS, Rejections
from streamsample.service.shared import SharedModel
from streamsample.service.sinks import Sink, as_stream, open_sink
from streamsample.service.stopping import Stop
from streamsample.service.store.checkpoint import FilePath
from streamsample.service.streams import Stream

log = logging.getLogger(__package__)


@dataclass(frozen=True)
class Result:
    """What `run` returns.

    Attributes
    ----------
    model
        The trained river model: the one given, or the one from the checkpoint. If it does not
        calibrate itself, only `load` gives the probabilities that the service has published.
    counters
        The `Counters`, which include earlier runs on the same checkpoint.
    quality
        The `Quality` of the recent scores, if the run made any.
    """

    model: Any
    counters: Counters
    quality: Quality

    @property
    def learned(self) -> int:
        """Labelled events given to the model."""
        return self.counters.learned

    @property
    def rejected(self) -> int:
        """Bad events."""
        return self.counters.rejected


def run(
    model: Any,
    source: Stream | FilePath | Iterable[Any],
    *,
    label: str = "y",
    id: str | None = None,
    time: str | None = None,
    parse: Parse | None = None,
    join: Join | None = None,
    classes: Iterable[Label] | None = None,
    max_features: int = MAX_FEATURES,
    checkpoint: FilePath | None = None,
    checkpoint_every: int = 100_000,
    scores: Sink | None = None,
    corrections: Sink | None = None,
    dead_letters: Sink | None = None,
    max_rejections: int | None = MAX_REJECTIONS,
    stop: threading.Event | None = None,
) -> Result:
    """Score and learn a stream of events, until it ends or SIGTERM or Ctrl-C comes.

    Parameters
    ----------
    model
        A river classifier or pipeline. Or a `SharedModel`, for other threads to predict with and
        to read the counters of meanwhile; it brings its own `join`, `checkpoint` and so on.
    source
        `JsonLines` or its path, `Kafka`, or an iterable of dicts, JSON texts or ``(x, y)`` pairs.
    label, id, time
        The fields of an event that are not features. With an `id`, an event and its label may
        come apart, in either order. `time` is the clock of a `Join` whose age is a timedelta.
    parse
        Turns a decoded message of another shape into a flat dict, or into None to skip it.
    join
        How long events and labels wait for each other; see `Join`.
    classes
        The only labels to accept, for a model whose sampler has no `desired_dist` to list them.
    max_features
        The most feature names that the model may meet. One event may have half as many.
    checkpoint
        The file to save to. If it exists, the run goes on from it, so it must be trusted.
    checkpoint_every
        The most events between two saves. It also saves once a minute, and at the end.
    scores, corrections, dead_letters
        Sinks for each event's `Score`, made before it is learned, each `Correction` and each
        `DeadLetter`: a function, `JsonLines` or its path, or `Kafka`.
    max_rejections
        Raise `TooManyRejections` at this many bad events in a row. None never does.
    stop
        Set this to end the run from another thread.

    Examples
    --------
    >>> from river import linear_model
    >>> from streamsample import RandomUnderSampler
    >>> model = RandomUnderSampler(linear_model.LogisticRegression(), seed=1)
    >>> events = ['{"amount": 2, "y": 0}', '{"amount": "two", "y": 0}', {"amount": 9, "y": "1"}]
    >>> result = run(model, events, dead_letters=lambda letter: print(letter.reason))
    feature 'amount' has been numeric, but is 'two'
    >>> result.learned, result.rejected
    (2, 1)
    """
    check_number(checkpoint_every, "checkpoint_every", whole=True)
    if id is None and (join, time, corrections) != (None, None, None):
        raise ValueError("join, time and corrections are for late labels, and need id to be given")
    if time is not None and not isinstance(model, SharedModel) and not (join and join.is_timed):
        log.warning("time is ignored, as the join's max_age is a number of events; see Join")
    events = EventReader(label, id, time, parse)
    source = as_stream(source)
    with ExitStack() as stack:
        is_shared = isinstance(model, SharedModel)
        if not is_shared:
            model = SharedModel(
                model, checkpoint, join=join, classes=classes, max_features=max_features
            )
            stack.callback(model.close, save=False)
        elif (join, classes, checkpoint, max_features) != (None, None, None, MAX_FEATURES):
            raise ValueError(
                "give join, classes, max_features and checkpoint to the SharedModel, not to run"
            )
        kind = source._kind if isinstance(source, Stream) else "iterable"
        feed = model.feed(kind, label, with_ids=id is not None, alone=not is_shared)
        stack.enter_context(feed)
        if not is_shared and scores is None and checkpoint is None:
            feed.skip_calibration()  # nobody will ever ask it for a score
        stopper = stack.enter_context(Stop(stop))
        if isinstance(source, Stream):
            reader = source._reader(feed.position, events)
        else:
            reader = ItemReader(source, feed.position, stopper)
        stack.callback(reader.close)
        sinks = Sinks(*(open_sink(s, source, stack) for s in (scores, corrections, dead_letters)))
        rejections = Rejections(sinks.dead_letters, max_rejections)
        Loop(feed, reader, events, sinks, rejections).run(checkpoint_every, stopper)
    return Result(model.model, model.counters, model.quality())
