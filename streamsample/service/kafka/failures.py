"""Which failures pass, which are one message's fault, and which are fatal. Decided here alone.

A failure that may pass is retried until it has lasted for `timeout`. All others are fatal at once,
which loses nothing: no position is stored past a message that has not been dealt with.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from time import monotonic, sleep
from traceback import walk_tb
from typing import Any, TypeVar

from streamsample.service.errors import SourceError
from streamsample.service.kafka.settings import library, log
from streamsample.service.streams import PAUSE

T = TypeVar("T")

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


class Patience:
    """Bears with the failures of one task, until they have gone on for `timeout` seconds."""

    def __init__(self, task: str, timeout: float, fatal: type[Exception] = SourceError) -> None:
        self._task = task
        self._timeout = timeout
        self._fatal = fatal
        self._failing_since: float | None = None

    def attempt(self, request: Callable[[], T]) -> T | None:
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

    def insist(self, request: Callable[[], T]) -> T:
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
