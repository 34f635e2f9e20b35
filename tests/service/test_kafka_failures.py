"""Errors that a real cluster gives only now and then, injected into the mock."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamsample import StreamSampler
from streamsample.service import DeliveryError, SourceError, load, relay, run
from streamsample.service.store.checkpoint import Checkpoint
from tests.service.brokers import group, learned, numbered
from tests.service.helpers import HALF, Recorder, wait_until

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
        wait_until(lambda: job.done() or (source.follow and sampler.seen.total() == 40))
        stop.set()
    assert job.result().seen == own_mock.committed(topic, settings) == 40


@pytest.mark.parametrize("id", [None, "n"])
def test_a_partition_that_always_fails_ends_the_run(id, own_mock, topic):
    own_mock.mock.fail("Fetch", "NOT_LEADER_FOR_PARTITION", ALWAYS)
    with pytest.raises(SourceError, match=r"has messages from offset 0 on, but has given none"):
        run(Recorder(), own_mock.kafka(topic, follow=True, timeout=0.5), id=id)


def test_a_slow_model_is_not_taken_for_a_failing_partition(own_mock, topic):
    pause = threading.Event().wait
    source = own_mock.kafka(topic, timeout=0.2)
    result = run(Recorder(), source, checkpoint_every=1, parse=lambda event: pause(0.03) or event)
    assert result.learned == 40


def test_commits_that_are_always_refused_end_the_relay(own_mock, topic):
    own_mock.mock.fail("OffsetCommit", "REBALANCE_IN_PROGRESS", ALWAYS)
    with pytest.raises(SourceError, match=r"cannot commit to group .*REBALANCE_IN_PROGRESS"):
        relayed(own_mock, topic, group(), timeout=1)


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


def test_a_log_that_was_cut_back_is_not_learned_again(own_mock, topic, checkpoint):
    run(Recorder(), own_mock.kafka(topic), checkpoint=checkpoint)
    file = Checkpoint(checkpoint)
    state = file.read()
    position = state["positions"]["kafka"]
    position["offsets"] = [(partition, offset + 1) for partition, offset in position["offsets"]]
    file.save(state, lambda connection: None)
    file.close()
    with pytest.raises(SourceError, match="at offset 11, but holds 0 to 10, so its log was cut"):
        run(Recorder(), own_mock.kafka(topic), checkpoint=checkpoint)
    run(Recorder(), own_mock.kafka(topic, allow_gaps=True), checkpoint=checkpoint)
    own_mock.send(topic, numbered(range(40, 50)))
    result = run(Recorder(), own_mock.kafka(topic), checkpoint=checkpoint)
    assert learned(result) == list(range(50))


def test_a_tombstone_does_not_overtake_a_value_that_is_retried(own_mock):
    source, sink = own_mock.topic(), own_mock.topic()
    own_mock.send(source, [{"y": 1}, None, None], key="k", partition=0)
    own_mock.mock.fail("Produce", "NOT_ENOUGH_REPLICAS")
    singly = own_mock.kafka(sink, {"batch.num.messages": 1})
    relay(StreamSampler(HALF, method="over"), own_mock.kafka(source, group()), singly)
    assert [message.value() for message in own_mock.read(sink)] == [b'{"y": 1}', None, None]


def test_the_first_message_of_a_partition_is_not_lost_when_it_is_retried(own_mock):
    for _ in range(10):  # it takes a second request that is sent before the first one's answer
        sink = own_mock.topic()
        own_mock.mock.fail("Produce", "NOT_ENOUGH_REPLICAS")
        singly = own_mock.kafka(sink, {"batch.num.messages": 1, "retry.backoff.ms": 10})
        run(Recorder(), [{"id": "k", "n": n} for n in range(3)], id="id", scores=singly)
        assert len(own_mock.read(sink)) == 3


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
