import json
import os
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean
from unittest.mock import Mock

import pytest
from confluent_kafka import TopicPartition

from streamsample import StreamSampler
from streamsample.service import (
    DeliveryError,
    SourceError,
    TooManyRejections,
    relay,
    run,
)
from streamsample.service.kafka.client import RATE_HEADER
from streamsample.service.kafka.group import Membership
from tests.service.helpers import (
    HALF,
    Recorder,
    fraud_model,
    logistic,
    payments,
    processes,
    start,
    wait_until,
)


def group(**settings):
    """The mock lets a member of the newer protocol in at once, and one of the classic in 3 s."""
    return {"group.id": uuid.uuid4().hex, "group.protocol": "consumer", **settings}


def under(seed=1):
    return StreamSampler(HALF, seed=seed)


def rate_of(message):
    return float(dict(message.headers())[RATE_HEADER])


def test_messages_pass_through_unchanged_with_their_rate(broker):
    source, sink, events = broker.topic(), broker.topic(), payments(4_000)
    values = [b" " + json.dumps({**event, "y": str(event["y"])}).encode() for event in events]
    headers = [("trace", b"\x00\xff"), ("trace", None)]
    broker.send(source, values, key=str, headers=headers, timestamp=lambda i: i + 1)
    result = relay(under(), broker.kafka(source, group()), broker.kafka(sink))
    kept = broker.read(sink)
    assert (result.seen, result.kept, result.rejected) == (4_000, len(kept), 0)
    for message in kept:
        i = int(message.key())
        assert (message.value(), message.timestamp()[1]) == (values[i], i + 1)
        assert message.headers()[:-1] == headers
    rare = [m for m in kept if events[int(m.key())]["y"]]
    assert len(rare) == sum(event["y"] for event in events)
    assert sum(1 / rate_of(message) for message in kept) == pytest.approx(4_000, rel=0.15)


@pytest.mark.parametrize("make", [logistic, fraud_model])
def test_a_learner_behind_two_relays_is_calibrated_to_the_stream_before_them(make, broker):
    topics, events = [broker.topic() for _ in range(3)], payments(30_000, rare=0.03)
    broker.send(topics[0], events)
    for source, sink, mix in zip(topics, topics[1:], ({0: 4, 1: 1}, HALF), strict=False):
        relay(StreamSampler(mix, seed=1), broker.kafka(source, group()), broker.kafka(sink))
    scores, labels = [], []

    def note_label(event):
        labels.append(event["y"])
        return event

    result = run(make(), broker.kafka(topics[2]), scores=scores.append, parse=note_label)
    assert result.learned < 2_200
    pairs = list(zip(scores, labels, strict=True))[300:]
    common, rare = (fmean(s.probabilities[1] for s, y in pairs if y == c) for c in (0, 1))
    assert 0.015 < 0.97 * common + 0.03 * rare < 0.06  # without the header it is about 0.35


def test_the_repeats_of_an_over_sampling_relay_are_learned_despite_their_ids(broker):
    source, sink = broker.topic(), broker.topic()
    broker.send(source, [{"id": i, **event} for i, event in enumerate(payments(500, rare=0.2))])
    sampler = StreamSampler(HALF, method="over", seed=1)
    result = relay(sampler, broker.kafka(source, group()), broker.kafka(sink))
    assert run(Recorder(), broker.kafka(sink), id="id").learned == result.kept > 700


def test_bad_events_tombstones_and_a_restart(broker):
    source, sink, settings, letters = broker.topic(), broker.topic(), group(), []
    broker.send(source, [b"{", b"[]", {"y": 5}, {"a": 1}, b"\r\n", None, {"y": 1}], key="k")
    args = broker.kafka(source, settings), broker.kafka(sink)
    result = relay(under(), *args, dead_letters=letters.append)
    assert (result.seen, result.rejected, len(letters)) == (1, 4, 4)
    broker.send(source, [{"outer": {"y": 1}}])
    assert relay(under(), *args, parse=lambda message: message["outer"]).seen == 1
    assert {m.value() for m in broker.read(sink)} == {None, b'{"y": 1}', b'{"outer": {"y": 1}}'}


@pytest.mark.parametrize("n", [20, 100])
def test_a_wrong_set_up_commits_nothing(n, broker):
    source = broker.topic()
    broker.send(source, payments(n))
    args = broker.kafka(source, group()), broker.kafka(broker.topic())
    if n < 50:
        assert relay(under(), *args, label="fraud", max_rejections=50).rejected == n
    else:
        with pytest.raises(TooManyRejections, match="no label in field 'fraud'"):
            relay(under(), *args, label="fraud", max_rejections=50)
    assert relay(under(), *args).seen == n


def test_wrong_arguments(broker):
    with pytest.raises(ValueError, match=r"group\.id"):
        relay(under(), broker.kafka("a"), broker.kafka("b"))
    with pytest.raises(ValueError, match="is the source"):
        relay(under(), broker.kafka("a", group()), broker.kafka("a"))
    with pytest.raises(TypeError, match="StreamSampler"):
        relay(fraud_model(), broker.kafka("a", group()), broker.kafka("b"))


def test_nothing_is_committed_that_was_not_delivered(broker, own_mock):
    topic = broker.topic()
    broker.send(topic, payments(200))
    source, gone = broker.kafka(topic, group()), own_mock.kafka(own_mock.topic(), timeout=0.5)
    own_mock.close()
    with pytest.raises(DeliveryError):
        relay(under(), source, gone)
    assert relay(under(), source, broker.kafka(broker.topic())).seen == 200


def test_a_relay_does_not_jump_over_messages_past_retention(own_mock):
    topic, settings, sink = own_mock.topic(), group(), own_mock.kafka(own_mock.topic())
    own_mock.send(topic, payments(20))
    relay(under(), own_mock.kafka(topic, settings), sink)
    own_mock.overfill(topic)
    with pytest.raises(SourceError, match="past retention"):
        relay(under(), own_mock.kafka(topic, settings), sink)
    assert 0 < relay(under(), own_mock.kafka(topic, settings, allow_gaps=True), sink).seen < 8


def test_a_relay_whose_broker_goes_away_stops(own_mock):
    topic, sampler = own_mock.topic(), under()
    own_mock.send(topic, payments(20))
    source = own_mock.kafka(topic, group(), follow=True, timeout=1.5)
    with ThreadPoolExecutor() as pool:
        job = pool.submit(relay, sampler, source, own_mock.kafka(own_mock.topic(), timeout=1.5))
        wait_until(lambda: sampler.seen.total() == 20)
        own_mock.close()
        assert isinstance(job.exception(60), SourceError | DeliveryError)


def test_a_worker_commits_nothing_for_a_partition_that_it_has_lost():
    connection = Mock(fetched={("t", 0): 5, ("t", 1): 7}, as_list=dict)
    membership = Membership(connection, {}, flush=lambda: None)
    on_lost = connection.consumer.subscribe.call_args.kwargs["on_lost"]
    on_lost(connection.consumer, [TopicPartition("t", 0)])
    membership.mark_done()
    membership.commit()
    assert connection.consumer.commit.call_args.kwargs["offsets"] == {("t", 1): 7}


def work(source, sink, seed, seen):
    def count(event):
        seen.value += 1
        return event

    relay(under(seed), source, sink, parse=count)


def test_with_a_worker_killed_and_one_joining_no_rare_event_is_lost(broker):
    topic, output, events = broker.topic(), broker.topic(), []
    # A real broker's shortest session is 6 s. The mock's must outlast its 3 s wait for members.
    session = 6_000 if "STREAMSAMPLE_TEST_KAFKA" in os.environ else 3_500
    settings = {"session.timeout.ms": session, "heartbeat.interval.ms": 300}
    settings = group(**settings, **{"group.protocol": "classic"})
    source, sink = broker.kafka(topic, settings, follow=True), broker.kafka(output)
    seen = [processes.Value("i", lock=False) for _ in range(3)]
    workers = [start(work, source, sink, seed, seen[seed]) for seed in (0, 1)]

    def keep_sending_until(condition):
        while not condition():
            assert len(events) < 200_000
            first, more = len(events), payments(400, seed=len(events))
            broker.send(topic, more, key=lambda i, first=first: str(first + i))
            events.extend(more)
            time.sleep(0.1)

    try:
        keep_sending_until(lambda: min(seen[0].value, seen[1].value) > 8_000)
        workers[0].kill()
        workers.append(start(work, source, sink, 2, seen[2]))
        keep_sending_until(lambda: seen[2].value > 0)
        rare = {i for i, event in enumerate(events) if event["y"]}
        wait_until(lambda: rare <= {int(message.key()) for message in broker.read(output)})
    finally:
        for worker in workers:
            worker.terminate()
            worker.join(60)
    assert [worker.exitcode for worker in workers[1:]] == [0, 0]
    labels = [json.loads(message.value())["y"] for message in broker.read(output)]
    assert fmean(labels) == pytest.approx(0.5, abs=0.02)
