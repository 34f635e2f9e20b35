import json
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
from streamsample.service.io.kafka.formats import RATE_HEADER
from streamsample.service.io.kafka.group import Membership
from tests.service.brokers import group
from tests.service.helpers import (
    HALF,
    Recorder,
    fraud_model,
    logistic,
    payments,
    wait_until,
)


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


@pytest.mark.slow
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


def test_a_relay_rejects_bad_events_passes_tombstones_on_and_resumes_after_them(broker):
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


def test_wrong_arguments_to_relay_are_named(broker):
    with pytest.raises(ValueError, match=r"group\.id"):
        relay(under(), broker.kafka("a"), broker.kafka("b"))
    with pytest.raises(ValueError, match="is the source"):
        relay(under(), broker.kafka("a", group()), broker.kafka("a"))
    with pytest.raises(TypeError, match="StreamSampler"):
        relay(fraud_model(), broker.kafka("a", group()), broker.kafka("b"))


@pytest.mark.slow
def test_nothing_is_committed_that_was_not_delivered(broker, own_mock):
    topic = broker.topic()
    broker.send(topic, payments(200))
    source, sink = broker.kafka(topic, group()), own_mock.kafka(own_mock.topic(), timeout=1)
    with pytest.raises(DeliveryError, match="timed out"):
        relay(under(), source, sink, parse=lambda event: own_mock.close() or event)
    assert relay(under(), source, broker.kafka(broker.topic())).seen == 200


def test_a_relay_does_not_jump_over_messages_past_retention(own_mock):
    topic, settings, sink = own_mock.topic(), group(), own_mock.kafka(own_mock.topic())
    own_mock.send(topic, payments(20))
    relay(under(), own_mock.kafka(topic, settings), sink)
    own_mock.overfill(topic)
    with pytest.raises(SourceError, match="past retention"):
        relay(under(), own_mock.kafka(topic, settings), sink)
    assert 0 < relay(under(), own_mock.kafka(topic, settings, allow_gaps=True), sink).seen < 8


@pytest.mark.slow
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
    connection = Mock(fetched={("t", 0): 5, ("t", 1): 7}, ids={})
    connection.consumer.commit.return_value = []
    connection.settings.timeout = 1
    membership = Membership(connection, flush=lambda: True)
    on_lost = connection.consumer.subscribe.call_args.kwargs["on_lost"]
    on_lost(connection.consumer, [TopicPartition("t", 0)])
    membership.mark_done()
    membership.commit()
    assert connection.as_list.call_args.args[0] == {("t", 1): 7}


def test_settings_are_read_in_any_case(broker):
    topic, sink = broker.topic(), broker.kafka(broker.topic())
    settings = group(**{"group.protocol": "CONSUMER", "auto.offset.reset": "Earliest"})
    broker.send(topic, payments(20))
    assert relay(under(), broker.kafka(topic, settings), sink).seen == 20
