"""The user's config as the client reads it, and which of the client's failures pass.

A failure that may pass is retried until it has lasted for `timeout`. All others are fatal at once,
which loses nothing: no position is stored past a message that has not been dealt with.
"""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from time import monotonic, sleep
from traceback import walk_tb
from typing import Any

from streamsample._utils.extras import require
from streamsample.service.errors import SourceError
from streamsample.service.events import MAX_BYTES
from streamsample.service.io.base import PAUSE

log = logging.getLogger("streamsample.service.kafka")
# One config serves all three clients, and each would list the settings that are for the others.
log.addFilter(lambda record: "will be ignored by this" not in record.getMessage())

# A new client waits half of this backoff before its first request: 40 ms less on each run.
FOR_ALL = {"logger": log, "reconnect.backoff.ms": 20}
OLDEST = ("earliest", "smallest", "beginning", "error")
NEWEST = ("latest", "largest", "end")
FALSE = ("false", "f", "0")
CONSUMERS_ONLY = ("group.id", "on_commit")
PRODUCERS_ONLY = ("on_delivery", "delivery.report.only.error")
IN_FLIGHT = ("max.in.flight", "max.in.flight.requests.per.connection")  # one setting
PARTITIONER = "murmur2_random"  # a key goes where Java's client would put it
LONGEST_WAIT = 5  # seconds for one answer


def library(module: str = "") -> Any:
    return require(f"confluent_kafka{module}", extra="kafka")


class Settings:
    def __init__(self, config: Mapping[str, Any], timeout: float, allow_gaps: bool) -> None:
        if not config.get("bootstrap.servers"):
            raise ValueError("config needs 'bootstrap.servers'; there is no default address")
        self._config = config
        self.timeout = timeout
        self.wait = min(LONGEST_WAIT, timeout / 3)
        self.allow_gaps = allow_gaps
        self.group = config.get("group.id")
        start = self._word("auto.offset.reset") or "earliest"
        if start not in OLDEST + NEWEST:  # the client never sees this one, so it cannot refuse it
            raise ValueError(f"auto.offset.reset must be 'earliest' or 'latest', got {start!r}")
        self.starts_at_end = start in NEWEST
        self.reads_uncommitted = self._word("isolation.level") == "read_uncommitted"
        self.rebalances_in_steps = self._word("group.protocol") == "consumer" or (
            "cooperative" in self._word("partition.assignment.strategy")
        )

    def consumer(self, leave_out: tuple[str, ...] = (), **overrides: Any) -> Any:
        # The client's own pause of a second, whenever its queue is full, would starve the loop.
        defaults = FOR_ALL | {"fetch.queue.backoff.ms": 10}
        ours = {
            "group.id": self.group or "streamsample",  # the client needs one, even if unused
            "enable.auto.commit": False,  # it would commit what has not been processed
            "enable.partition.eof": True,
            "auto.offset.reset": "error",  # it would jump over a gap without a word
        }
        config = defaults | self._without((*PRODUCERS_ONLY, *leave_out))
        return library().Consumer(config | ours | overrides)

    def producer(self, on_failure: Callable[[Any, Any], None], in_flight: int) -> Any:
        if self._config.get("transactional.id"):
            raise ValueError("a sink writes no transactions; leave transactional.id out")
        defaults = FOR_ALL | {
            "partitioner": PARTITIONER,
            "message.timeout.ms": min(round(1000 * self.timeout), 2**31 - 1),
            "message.max.bytes": 2 * MAX_BYTES,
            "max.in.flight": 1,  # without idempotence, more let a retried message fall far behind
        }
        ours = {"on_delivery": on_failure, "delivery.report.only.error": True}
        config = defaults | self._without(CONSUMERS_ONLY) | ours
        kafka = library()
        if str(config.get("enable.idempotence")).lower() not in FALSE:
            # So that a message that is retried keeps its place. acks=1 or the like rules it out.
            with suppress(kafka.KafkaException):
                in_order = {"enable.idempotence": True} | dict.fromkeys(IN_FLIGHT, in_flight)
                return kafka.Producer(config | in_order)
        return kafka.Producer(config)

    def partitioner(self) -> Callable[[bytes, int], int] | None:
        """The client's function from a key and a count to a partition, or None for a random one."""
        name = (self._word("partitioner") or PARTITIONER).removesuffix("_random")
        return None if name == "random" else getattr(library(), name)

    def admin(self, on_error: Callable[[Any], None]) -> Any:
        config = self._without((*CONSUMERS_ONLY, *PRODUCERS_ONLY, "stats_cb"))
        ours = {"error_cb": on_error, "allow.auto.create.topics": False}
        return library(".admin").AdminClient(FOR_ALL | config | ours)

    def _word(self, name: str) -> str:
        return str(self._config.get(name) or "").strip().lower()

    def _without(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: value for name, value in self._config.items() if name not in names}


# By name, since `retriable()` is False on all but the errors of transactions.
PASSING = {
    # The client has no connection, or no answer yet.
    "_ALL_BROKERS_DOWN",
    "_DESTROY_BROKER",
    "_NOENT",  # it knows no leader to ask
    "_RESOLVE",
    "_TIMED_OUT",
    "_TIMED_OUT_QUEUE",
    "_TRANSPORT",
    "_UNKNOWN_PARTITION",
    "_WAIT_COORD",
    # A broker is starting, stopping or busy.
    "BROKER_NOT_AVAILABLE",
    "FENCED_LEADER_EPOCH",
    "INCONSISTENT_TOPIC_ID",
    "KAFKA_STORAGE_ERROR",
    "LEADER_NOT_AVAILABLE",
    "LISTENER_NOT_FOUND",
    "NETWORK_EXCEPTION",
    "NOT_CONTROLLER",
    "NOT_ENOUGH_REPLICAS",
    "NOT_LEADER_FOR_PARTITION",
    "OFFSET_NOT_AVAILABLE",
    "REPLICA_NOT_AVAILABLE",
    "REQUEST_TIMED_OUT",
    "THROTTLING_QUOTA_EXCEEDED",
    "UNKNOWN",
    "UNKNOWN_LEADER_EPOCH",
    "UNKNOWN_TOPIC_ID",
    "UNKNOWN_TOPIC_OR_PART",
    # The group is moving or rebalancing.
    "COORDINATOR_LOAD_IN_PROGRESS",
    "COORDINATOR_NOT_AVAILABLE",
    "FENCED_MEMBER_EPOCH",
    "ILLEGAL_GENERATION",
    "NOT_COORDINATOR",
    "REBALANCE_IN_PROGRESS",
    "STALE_MEMBER_EPOCH",
    "UNKNOWN_MEMBER_ID",
    "UNSTABLE_OFFSET_COMMIT",
    "_ASSIGNMENT_LOST",
    "_MAX_POLL_EXCEEDED",
}

# The broker will never take this message, or one that was sent together with it.
REFUSALS = {
    "INVALID_RECORD",
    "INVALID_TIMESTAMP",
    "MSG_SIZE_TOO_LARGE",
    "RECORD_LIST_TOO_LARGE",
    "_INVALID_DIFFERENT_RECORD",
}

# The client gives a refused connection the same codes as one that broke while it was being made.
BAD_CERTIFICATE = re.compile("SSL routines.*(certificate|unknown ca)")
OF_THE_CLIENT = "Local: "  # begins the text of each error that no broker has sent

NO_RIGHT_TO_GROUP = "GROUP_AUTHORIZATION_FAILED"
ADVICE = {
    "CLUSTER_AUTHORIZATION_FAILED": (
        "; a sink needs the right Write on its topic, and before Kafka 2.8 also IdempotentWrite on "
        "the cluster"
    ),
    NO_RIGHT_TO_GROUP: "; the user needs the right Read on the group that group.id names",
    "TOPIC_AUTHORIZATION_FAILED": "; the user needs the right Read on a source, Write on a sink",
}

HTTP_CLIENTS = {"httpx", "httpx2", "requests", "urllib", "urllib3"}
NOT_IN_REGISTRY = range(40400, 40500)  # the registry's own codes, unlike a proxy's bare 404
IMPOSSIBLE_SCHEMA_ID = re.compile(rb"\0[\x80-\xff]")  # 2^31 or more, which also gets a bare 404


class Gap(SourceError):
    """The messages that come next are no longer where they were."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}; pass allow_gaps=True to go on with what is there")
        self.cause = cause

    def allow_if(self, is_allowed: bool) -> None:
        if not is_allowed:
            raise self
        log.warning("Going on with what is there: %s", self.cause)


def may_pass(error: Any) -> bool:
    return not error.fatal() and (error.name() in PASSING or error.retriable())


def is_refusal(error: Any) -> bool:
    return not error.fatal() and error.name() in REFUSALS


def is_shut_out(error: Any) -> bool:
    """Whether a connection has failed over a login or a certificate, which no retry will mend."""
    is_bad_login = error.name() == "_AUTHENTICATION" and OF_THE_CLIENT not in error.str()
    return is_bad_login or bool(BAD_CERTIFICATE.search(error.str()))


def explain(error: Any) -> str:
    advice = ADVICE.get(error.name(), "")
    if BAD_CERTIFICATE.search(error.str()) and "alert" in error.str():
        advice = (
            "; the broker needs a client certificate that it trusts, in ssl.certificate.location"
        )
    return f"{error.str()} ({error.name()}){advice}"


def is_registry_failure(error: BaseException, data: bytes) -> bool:
    """Whether a deserializer has failed for want of its schema registry, not over its `data`."""
    for cause in _causes(error):
        if hasattr(cause, "http_status_code"):  # confluent-kafka's SchemaRegistryError
            if cause.http_status_code == 404 and IMPOSSIBLE_SCHEMA_ID.match(data):
                return False
            return getattr(cause, "error_code", None) not in NOT_IN_REGISTRY
        packages = {kind.__module__.partition(".")[0] for kind in type(cause).__mro__}
        if isinstance(cause, ConnectionError | TimeoutError) or packages & HTTP_CLIENTS:
            return True
        # A login page in the registry's place fails just as bad JSON does, but inside its client.
        modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(cause.__traceback__))
        if any(module.endswith(".schema_registry_client") for module in modules):
            return True
    return False


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


class Retries:
    """Bears with the failures of one task, until they have gone on for `timeout` seconds."""

    def __init__(self, task: str, timeout: float, fatal: type[Exception] = SourceError) -> None:
        self._task = task
        self._timeout = timeout
        self._fatal = fatal
        self._failing_since: float | None = None

    def attempt[T](self, request: Callable[[], T]) -> T | None:
        """The answer to a request, or None after a failure that may pass."""
        began = monotonic()
        try:
            answer = request()
        except library().KafkaException as exception:
            error = exception.args[0]
            if not may_pass(error):
                raise self._fatal(f"cannot {self._task}: {explain(error)}") from exception
            self.bear(explain(error), began)
            return None
        self.recover()
        return answer

    def until_answered[T](self, request: Callable[[], T]) -> T:
        while (answer := self.attempt(request)) is None:
            pass
        return answer

    def bear(self, problem: str, began: float) -> None:
        if self._failing_since is None:
            self._failing_since = began
            log.warning("Cannot %s, and trying for %g s: %s", self._task, self._timeout, problem)
        if monotonic() - self._failing_since > self._timeout:
            raise self._fatal(f"cannot {self._task}, after {self._timeout:g} s: {problem}")
        sleep(PAUSE)  # a failure may come at once, and its caller is about to try again

    def recover(self) -> None:
        if self._failing_since is not None:
            log.info("Able to %s again", self._task)
            self._failing_since = None
