"""Errors that a real cluster gives only now and then, injected into the mock."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from random import Random

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from streamsample import StreamSampler
from streamsample.service import DeliveryError, SourceError, load, relay, run
from streamsample.service.io.kafka import client
from streamsample.service.io.kafka import sink as kafka_sink
from streamsample.service.io.kafka.client import may_pass
from streamsample.service.io.kafka.consumer import Cluster
from streamsample.service.store.checkpoint import Checkpoint
from tests.service.brokers import Broker, group, learned, numbered
from tests.service.helpers import HALF, Recorder, start, wait_until

ALWAYS = 10_000
QUICK = {"retry.backoff.ms": 10, "fetch.error.backoff.ms": 10}


@pytest.fixture
def topic(own_mock):
    topic = own_mock.topic()
    own_mock.send(topic, numbered(range(40)))
    return topic


def relayed(broker, topic, settings, **options):
    source = broker.kafka(topic, settings | QUICK, **options)
    return relay(StreamSampler(HALF, seed=1), source, broker.kafka(broker.topic(), QUICK)).seen


@pytest.mark.slow_except("Fetch")
@pytest.mark.parametrize(
    ("request_", "error"),
    [
        ("ListOffsets", "NOT_LEADER_FOR_PARTITION"),
        ("Fetch", "REQUEST_TIMED_OUT"),
        ("Fetch", "NETWORK_EXCEPTION"),
    ],
)
def test_the_learner_outlasts_an_error_that_passes(request_, error, own_mock, topic):
    own_mock.mock.fail(request_, error, times=3)
    assert learned(run(Recorder(), own_mock.kafka(topic, QUICK))) == list(range(40))


@pytest.mark.slow_except("OffsetCommit-REQUEST_TIMED_OUT")
@pytest.mark.parametrize(
    ("request_", "error"),
    [
        ("OffsetFetch", "NOT_COORDINATOR"),
        ("OffsetFetch", "REQUEST_TIMED_OUT"),
        ("OffsetCommit", "REQUEST_TIMED_OUT"),
        ("OffsetCommit", "REBALANCE_IN_PROGRESS"),
    ],
)
def test_the_relay_outlasts_an_error_that_passes(request_, error, own_mock, topic):
    settings, sampler, stop = group(**QUICK), StreamSampler(HALF, seed=1), threading.Event()
    own_mock.mock.fail(request_, error, times=1 if error == "NOT_COORDINATOR" else 2)
    source = own_mock.kafka(topic, settings, follow=request_ == "OffsetFetch")
    with (
        ThreadPoolExecutor() as pool
    ):  # a followed topic's offsets are only asked for on assignment
        job = pool.submit(relay, sampler, source, own_mock.kafka(own_mock.topic()), stop=stop)
        try:
            wait_until(lambda: job.done() or (source.follow and sampler.seen.total() == 40))
        finally:
            stop.set()
    assert job.result().seen == own_mock.committed(topic, settings) == 40


@pytest.mark.slow
@pytest.mark.parametrize("id", [None, "n"])
def test_a_partition_that_always_fails_ends_the_run(id, own_mock, topic):
    own_mock.mock.fail("Fetch", "NOT_LEADER_FOR_PARTITION", ALWAYS)
    with pytest.raises(SourceError, match=r"has messages from offset 0 on, but has given none"):
        run(Recorder(), own_mock.kafka(topic, follow=True, timeout=0.5), id=id)


@pytest.mark.slow
def test_a_slow_model_is_not_taken_for_a_failing_partition(own_mock, topic):
    pause = threading.Event().wait
    source = own_mock.kafka(topic, timeout=0.2)
    result = run(Recorder(), source, checkpoint_every=1, parse=lambda event: pause(0.03) or event)
    assert result.learned == 40


@pytest.mark.slow
def test_commits_that_are_always_refused_end_the_relay(own_mock, topic):
    own_mock.mock.fail("OffsetCommit", "REBALANCE_IN_PROGRESS", ALWAYS)
    with pytest.raises(SourceError, match=r"cannot commit to group .*REBALANCE_IN_PROGRESS"):
        relayed(own_mock, topic, group(), timeout=1)


@pytest.mark.slow
def test_a_group_that_is_out_of_reach_ends_the_relay(own_mock, topic):
    own_mock.mock.fail("FindCoordinator", "COORDINATOR_NOT_AVAILABLE", ALWAYS)
    with pytest.raises(SourceError, match="cannot read the offsets of group"):
        relayed(own_mock, topic, group(), follow=True, timeout=0.5)


def test_refused_commits_do_not_stop_the_learner(own_mock, topic, checkpoint, caplog):
    own_mock.mock.fail("OffsetCommit", "GROUP_AUTHORIZATION_FAILED", ALWAYS)
    run(Recorder(), own_mock.kafka(topic, group()), checkpoint=checkpoint, checkpoint_every=10)
    assert load(checkpoint).counters.learned == 40
    assert "needs the right Read on the group" in caplog.text


def test_a_missing_right_is_fatal_at_once(own_mock, topic):
    own_mock.mock.fail("Fetch", "TOPIC_AUTHORIZATION_FAILED")
    with pytest.raises(SourceError, match="needs the right Read on a source"):
        run(Recorder(), own_mock.kafka(topic))


def change_offsets(checkpoint, change):
    file = Checkpoint(checkpoint)
    state = file.read()
    position = state["positions"]["kafka"]
    position["offsets"] = [(p, change(p[1], offset)) for p, offset in position["offsets"]]
    file.save(state, lambda connection: None)
    file.close()


@pytest.fixture
def dead_leader(monkeypatch):
    """Makes these answers about offsets, by count, those of a client whose leader has just died."""
    ask, answers, bad = AdminClient.list_offsets, count(), set()

    def list_offsets(*args, **options):
        futures = ask(*args, **options)
        if next(answers) in bad:
            next(f for p, f in futures.items() if p.partition == 0).result().offset = -1001
        return futures

    monkeypatch.setattr(AdminClient, "list_offsets", list_offsets)
    return bad


@pytest.mark.slow_except("0-False")
@pytest.mark.parametrize("allow_gaps", [False, True])
@pytest.mark.parametrize("answer", range(6))  # three at a first start, and three at a restart
def test_an_answer_with_no_offset_is_asked_for_again(
    answer, allow_gaps, dead_leader, own_mock, topic, checkpoint, caplog
):
    dead_leader.add(answer)
    source = own_mock.kafka(topic, allow_gaps=allow_gaps)
    assert run(Recorder(), source, checkpoint=checkpoint).learned == 40
    own_mock.send(topic, numbered(range(40, 50)))
    assert learned(run(Recorder(), source, checkpoint=checkpoint)) == list(range(50))
    assert f"{topic}[0] has no leader" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(("reset", "expected"), [("earliest", 40), ("latest", 0)])
def test_a_checkpoint_that_holds_no_offset_starts_that_partition_as_a_first_run_would(
    reset, expected, own_mock, checkpoint
):
    topic = own_mock.topic()
    source = own_mock.kafka(topic, {"auto.offset.reset": reset})
    run(Recorder(), source, checkpoint=checkpoint)
    change_offsets(checkpoint, lambda partition, offset: offset if partition else -1001)
    own_mock.send(topic, numbered(range(40)), partition=0)
    own_mock.send(topic, numbered(range(40, 50)), partition=1)
    assert run(Recorder(), source, checkpoint=checkpoint).learned == expected + 10
    own_mock.send(topic, numbered(range(50, 55)), partition=0)
    assert run(Recorder(), source, checkpoint=checkpoint).learned == expected + 15


@pytest.mark.slow
def test_each_answer_of_a_broker_that_comes_and_goes_is_right_or_worth_a_retry(own_mock, topic):
    quick = {"reconnect.backoff.ms": 1, "reconnect.backoff.max.ms": 5}
    source, rng, done = own_mock.kafka(topic, quick, timeout=0.1), Random(0), threading.Event()

    def ask(_):
        cluster, failures = Cluster(source._settings()), 0
        while not done.is_set():
            try:
                metadata = cluster.metadata([topic])
                assert [*metadata.starts.values(), *cluster.ends(metadata.ends).values()] == (
                    [0] * 4 + [10] * 4
                )
            except KafkaException as exception:
                assert may_pass(exception.args[0])
                failures += 1
        return failures

    with ThreadPoolExecutor() as pool:
        failures = pool.map(ask, range(4))
        for n in range(30):
            own_mock.mock.switch(on=n % 2)
            time.sleep(rng.random() / 10)
        done.set()
        assert sum(failures)


def commit_to_a_broker_that_comes_and_goes(checkpoint):
    client.LONGEST_WAIT = 0.1  # so that some commits time out
    broker, taken = Broker(), count()
    topic = broker.topic()
    broker.send(topic, numbered(range(100)), partition=0)

    def flicker(event):
        if (n := next(taken)) % 10 == 5:
            broker.mock.switch(on=n % 20 > 10)
        time.sleep(0.005)
        return event

    source = broker.kafka(topic, group())
    result = run(Recorder(), source, parse=flicker, checkpoint=checkpoint, checkpoint_every=1)
    assert result.learned == 100


@pytest.mark.slow
def test_a_coordinator_that_goes_during_commits_does_not_abort_the_process(checkpoint):
    child = start(commit_to_a_broker_that_comes_and_goes, checkpoint)
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["no coordinator", "no broker"])
def test_a_commit_that_nobody_answers_is_reported_at_the_end_and_holds_nothing_up(
    fault, own_mock, topic, checkpoint, caplog
):
    def fail_at_the_last(event):
        if next(taken) == 40 and fault == "no broker":
            own_mock.mock.switch(on=False)
        return event

    if fault == "no coordinator":
        own_mock.mock.fail("FindCoordinator", "COORDINATOR_NOT_AVAILABLE", ALWAYS)
    taken, calls, threads = count(1), [], set(threading.enumerate())
    talkative = {"log_level": 6, "error_cb": calls.append, "stats_cb": calls.append}
    # The client itself waits for an answer as long as a session lasts.
    settings = {"group.id": "g", "session.timeout.ms": 4_000, "statistics.interval.ms": 100}
    source = own_mock.kafka(topic, settings | talkative, timeout=1.5)
    assert run(Recorder(), source, parse=fail_at_the_last, checkpoint=checkpoint).learned == 40
    assert "not committed to the group: its coordinator gave no answer" in caplog.text
    assert set(threading.enumerate()) - threads  # the run has not waited for the client
    caplog.clear()
    calls.clear()
    wait_until(lambda: set(threading.enumerate()) <= threads)
    assert caplog.records == calls == []


def test_a_log_that_was_cut_back_is_not_learned_again(own_mock, topic, checkpoint):
    run(Recorder(), own_mock.kafka(topic), checkpoint=checkpoint)
    change_offsets(checkpoint, lambda partition, offset: offset + 1)
    with pytest.raises(SourceError, match="at offset 11, but holds 0 to 10, so its log was cut"):
        run(Recorder(), own_mock.kafka(topic), checkpoint=checkpoint)
    run(Recorder(), own_mock.kafka(topic, allow_gaps=True), checkpoint=checkpoint)
    own_mock.send(topic, numbered(range(40, 50)))
    result = run(Recorder(), own_mock.kafka(topic), checkpoint=checkpoint)
    assert learned(result) == list(range(50))


IN_FLIGHT = [{}, {"max.in.flight": 5}, {"max.in.flight.requests.per.connection": 10}]


@pytest.mark.parametrize("in_flight", IN_FLIGHT)
def test_a_tombstone_does_not_overtake_a_value_that_is_retried(in_flight, own_mock):
    source, sink = own_mock.topic(), own_mock.topic()
    own_mock.send(source, [{"y": 1}, None, None], key="k", partition=0)
    own_mock.mock.fail("Produce", "NOT_ENOUGH_REPLICAS")
    singly = own_mock.kafka(sink, {"batch.num.messages": 1, **in_flight})
    relay(StreamSampler(HALF, method="over"), own_mock.kafka(source, group()), singly)
    assert [message.value() for message in own_mock.read(sink)] == [b'{"y": 1}', None, None]


@pytest.mark.slow_except("NOT_ENOUGH_REPLICAS-in_flight0")
@pytest.mark.parametrize("in_flight", IN_FLIGHT)
@pytest.mark.parametrize("error", ["NOT_ENOUGH_REPLICAS", "NOT_LEADER_FOR_PARTITION"])
def test_the_first_score_of_a_partition_is_not_lost_when_it_is_retried(error, in_flight, own_mock):
    sink = own_mock.topic()
    own_mock.mock.delay(10)  # so that a second request would be sent before the first's answer
    own_mock.mock.fail("Produce", error)
    singly = own_mock.kafka(sink, {"batch.num.messages": 1, **QUICK, **in_flight})
    run(Recorder(), [{"id": n, "n": n} for n in range(24)], id="id", scores=singly)
    scores = [(message.partition(), int(message.key())) for message in own_mock.read(sink)]
    assert sorted(id for _, id in scores) == list(range(24))
    assert sorted(scores, key=lambda score: score[0]) == sorted(scores)


def test_a_partition_that_was_long_idle_gets_one_score_first_again(own_mock, monkeypatch):
    """The mock never forgets a producer, so this looks at what has been confirmed."""
    clock, topic = [0], own_mock.topic()
    monkeypatch.setattr(kafka_sink, "monotonic", lambda: clock[0])
    sink = own_mock.kafka(topic, {"linger.ms": 10_000})

    def events():
        for hour in range(3):
            clock[0] = 3_600 * hour
            yield from [{"id": "k", "n": 0}] * 3
            assert len(own_mock.read(topic)) == 3 * hour + 1

    counters = run(Recorder(), events(), id="id", scores=sink).counters
    assert (counters.scored, counters.repeated) == (1, 8)


def test_a_sink_that_may_not_write_idempotently_names_the_right(own_mock):
    own_mock.mock.fail("InitProducerId", "CLUSTER_AUTHORIZATION_FAILED", ALWAYS)

    def late_events():  # the producer has failed before it is given any
        time.sleep(0.2)
        yield from numbered(range(3))

    for events in (numbered(range(3)), late_events()):
        with pytest.raises(DeliveryError, match="IdempotentWrite"):
            run(Recorder(), events, scores=own_mock.kafka(own_mock.topic()))


def test_a_cluster_that_is_away_is_named_with_the_cause(own_mock, topic):
    own_mock.mock.switch(on=False)
    with pytest.raises(SourceError, match=r"Connection refused.*security\.protocol"):
        run(Recorder(), own_mock.kafka(topic, timeout=0.3))


def test_a_fatal_error_of_the_producer_is_a_delivery_error(own_mock, topic):
    settings, sink = group(), own_mock.kafka(own_mock.topic())
    own_mock.mock.fail("Produce", "OUT_OF_ORDER_SEQUENCE_NUMBER", ALWAYS)
    with pytest.raises(DeliveryError):
        relay(StreamSampler(HALF), own_mock.kafka(topic, settings), sink)
    assert own_mock.committed(topic, settings) == 0


def test_a_message_that_is_too_large_for_the_sink_is_a_dead_letter(broker):
    source, sink, letters = broker.topic(), broker.topic(), []
    broker.send(source, [{"y": 1}, {"y": 1, "note": "x" * 2_000}, {"y": 1}], partition=0)
    args = broker.kafka(source, group()), broker.kafka(sink, {"message.max.bytes": 1_000})
    result = relay(StreamSampler(HALF, method="over"), *args, dead_letters=letters.append)
    assert (result.seen, result.kept, result.rejected) == (3, len(broker.read(sink)), 1)
    assert [letter.position for letter in letters] == [f"{source}[0]@1"]
