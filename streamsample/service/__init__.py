"""Event loops and services: late labels, threads, Kafka, and crashes that lose nothing."""

from streamsample.service.errors import (
    BadEvent,
    CheckpointError,
    DeliveryError,
    SourceError,
    TooManyRejections,
)
from streamsample.service.files import JsonLines
from streamsample.service.join import Join
from streamsample.service.kafka.relay import RelayResult, relay
from streamsample.service.kafka.topics import Kafka
from streamsample.service.prometheus import PrometheusCollector
from streamsample.service.quality import Quality
from streamsample.service.records import Correction, Counters, DeadLetter, Score
from streamsample.service.replacing import replace_model
from streamsample.service.replica import Replica
from streamsample.service.running import Result, run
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
    "SourceError",
    "TooManyRejections",
    "load",
    "relay",
    "replace_model",
    "run",
]
