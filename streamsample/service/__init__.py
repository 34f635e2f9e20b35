"""Event loops and services: late labels, threads, Kafka, and crashes that lose nothing."""

from streamsample.service.errors import (
    BadEvent,
    CheckpointError,
    DeliveryError,
    SourceError,
    TooManyRejections,
)
from streamsample.service.io.base import Sink, Source
from streamsample.service.io.jsonl import JsonLines
from streamsample.service.io.kafka.topics import Kafka
from streamsample.service.join import Join
from streamsample.service.loop import Result, run
from streamsample.service.prometheus import PrometheusCollector
from streamsample.service.quality import Quality
from streamsample.service.records import Correction, Counters, DeadLetter, Score
from streamsample.service.relay import RelayResult, relay
from streamsample.service.replica import Replica
from streamsample.service.restarts import replace_model
from streamsample.service.shared import SharedModel, load

__all__ = [
    "BadEvent",
    "CheckpointError",
    "Correction",
    "Counters",
    "DeadLetter",
    "DeliveryError",
    "Join",
    "JsonLines",
    "Kafka",
    "PrometheusCollector",
    "Quality",
    "RelayResult",
    "Replica",
    "Result",
    "Score",
    "SharedModel",
    "Sink",
    "Source",
    "SourceError",
    "TooManyRejections",
    "load",
    "relay",
    "replace_model",
    "run",
]
