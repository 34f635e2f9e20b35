import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from confluent_kafka import Producer

from streamsample.service import (
    DeliveryError,
    Join,
    Kafka,
    SharedModel,
    SourceError,
    load,
    loop,
    run,
)
from streamsample.service.io.kafka import merge
from streamsample.service.io.kafka.formats import RATE_HEADER
from tests.service.brokers import group, learned, numbered
from tests.service.helpers import Recorder, fraud_model, payments, wait_until


def test_there_is_no_default_address_and_no_password_in_the_repr():
    with pytest.raises(ValueError, match="no default address"):
        Kafka("events", {})
    assert "secret" not in repr(Kafka("t", {"bootstrap.servers": "b", "sasl.password": "secret"}))


def test_the_config_reaches_the_client(broker):
    with pytest.raises(Exception, match=r"no\.such\.setting"):
        run(Recorder(), broker.kafka("unused", {"no.such.setting": 1}))


def test_a_missing_topic_is_named(own_mock):
    with pytest.raises(SourceError, match="topic 'typo'"):
        run(Recorder(), own_mock.kafka("typo"))


def test_offsets_come_from_the_checkpoint_and_a_topic_may_be_added(broker, checkpoint):
    first, second = broker.topic(), broker.topic()
    broker.send(first, numbered(range(50)))
    broker.send(second, numbered(range(80, 99)))
    assert run(Recorder(), broker.kafka(first), checkpoint=checkpoint).learned == 50
    broker.send(first, numbered(range(50, 80)))
    result = run(Recorder(), broker.kafka([first, second]), checkpoint=checkpoint)
    assert learned(result) == list(range(99))


@pytest.mark.parametrize("word", ["latest", "LATEST", "end"])
def test_latest_skips_the_past_only_on_the_first_run(word, broker, checkpoint):
    topic = broker.topic()
    source = broker.kafka(topic, {"auto.offset.reset": word})
    for numbers in (range(10), range(10, 20)):
        broker.send(topic, numbered(numbers))
        result = run(Recorder(), source, checkpoint=checkpoint)
    assert learned(result) == list(range(10, 20))


def test_a_misspelt_start_is_refused():
    with pytest.raises(ValueError, match=r"auto\.offset\.reset .* 'lastest'"):
        Kafka("events", {"bootstrap.servers": "b", "auto.offset.reset": "lastest"})


def test_the_group_follows_the_checkpoint_and_never_leads_it(broker, checkpoint, tmp_path):
    topic, settings = broker.topic(), group()
    broker.send(topic, numbered(range(100)))
    source, seen = broker.kafka(topic, settings), []

    def look(event):
        if checkpoint.exists() and event["n"] % 20 == 0:
            seen.append((broker.committed(topic, settings), load(checkpoint).counters.learned))
        return event

    run(Recorder(), source, checkpoint=checkpoint, checkpoint_every=10, parse=look)
    assert all(committed <= saved for committed, saved in seen)
    assert 0 < seen[-1][0] < broker.committed(topic, settings) == 100
    assert run(Recorder(), source, checkpoint=tmp_path / "another").learned == 100


def test_a_bad_last_message_does_not_hold_the_checkpoint_back(broker, checkpoint, monkeypatch):
    monkeypatch.setattr(loop, "SAVE_INTERVAL", 0.3)
    topic, stop = broker.topic(), threading.Event()
    broker.send(topic, [*numbered(range(10)), b"junk"], partition=0)
    source = broker.kafka(topic, follow=True)
    with ThreadPoolExecutor() as pool:
        pool.submit(run, Recorder(), source, checkpoint=checkpoint, stop=stop)
        try:
            wait_until(lambda: checkpoint.exists() and load(checkpoint).counters.rejected, 20)
        finally:
            stop.set()


def test_without_a_group_id_nothing_is_committed(broker, checkpoint):
    topic = broker.topic()
    broker.send(topic, numbered(range(10)))
    run(Recorder(), broker.kafka(topic), checkpoint=checkpoint)
    assert broker.committed(topic, {"group.id": "streamsample"}) == 0


@pytest.mark.slow
def test_a_misspelt_sink_is_said(broker, caplog):
    name = broker.new_name()
    with pytest.raises(DeliveryError, match=f"'{name}': it does not exist"):
        sink = broker.kafka(name, {"allow.auto.create.topics": False})
        run(Recorder(), payments(3), scores=sink)
    run(Recorder(), payments(3), scores=broker.kafka(name))
    assert f"'{name}' did not exist" in caplog.text
    assert len(broker.read(name)) == 3


def test_a_sink_may_do_without_idempotence(broker):
    topic = broker.topic()
    run(Recorder(), payments(3), scores=broker.kafka(topic, {"acks": 1}, timeout=1e9))
    with pytest.raises(ValueError, match=r"leave transactional\.id out"):
        run(Recorder(), payments(3), scores=broker.kafka(topic, {"transactional.id": "t"}))
    assert len(broker.read(topic)) == 3


@pytest.mark.parametrize(
    ("config", "is_idempotent", "in_flight"),
    [
        ({}, True, 5),
        ({"max.in.flight": 10}, True, 5),
        ({"acks": 1}, False, 1),
        ({"enable.idempotence": False}, False, 1),
        ({"enable.idempotence": "false", "max.in.flight": 3}, False, 3),
    ],
)
def test_a_sink_has_several_requests_in_flight_only_if_they_keep_their_order_or_it_is_told_to(
    config, is_idempotent, in_flight, own_mock, monkeypatch
):
    made = []

    def note(settings):
        producer = Producer(settings)
        made.append((settings.get("enable.idempotence") is True, settings["max.in.flight"]))
        return producer

    monkeypatch.setattr("confluent_kafka.Producer", note)
    run(Recorder(), payments(3), scores=own_mock.kafka(own_mock.topic(), config))
    assert made == [(is_idempotent, in_flight)]


def test_scores_and_dead_letters_go_to_topics(broker):
    events, scores, letters = (broker.topic() for _ in range(3))
    broker.send(events, [{"id": 7, "a": 1}, None, b"", b"\x80\x04pickle"], partition=2)
    broker.send(events, [{"id": 7, "y": 1}], partition=2, headers={RATE_HEADER: "nan"})
    sinks = {"scores": broker.kafka(scores), "dead_letters": broker.kafka(letters)}
    assert run(fraud_model(), broker.kafka(events), id="id", **sinks).rejected == 2
    [score] = broker.read(scores)
    assert score.key() == b"7"
    assert json.loads(score.value()).keys() == {"id", "decision", "ready", "probabilities"}
    positions = sorted(json.loads(m.value())["position"] for m in broker.read(letters))
    assert positions == [f"{events}[2]@3", f"{events}[2]@4"]


@pytest.mark.parametrize("partitioner", [None, "consistent", "consistent_random", "fnv1a"])
def test_a_score_goes_to_the_partition_that_the_client_would_choose(partitioner, broker):
    scores, reference, ids = broker.topic(), broker.topic(), [*map(str, range(40)), "é"]
    sink = broker.kafka(scores, {"partitioner": partitioner} if partitioner else {})
    run(Recorder(), [{"id": id, "n": 0} for id in ids], id="id", scores=sink)
    producer = Producer(broker.config | {"partitioner": partitioner or "murmur2_random"})
    for id in ids:
        producer.produce(reference, key=id)
    producer.flush()
    ours, theirs = ({m.key(): m.partition() for m in broker.read(t)} for t in (scores, reference))
    assert ours == theirs


def test_a_full_producer_queue_is_waited_for(broker):
    topic = broker.topic()
    sink = broker.kafka(topic, {"queue.buffering.max.messages": 20, "linger.ms": 0})
    run(Recorder(), payments(100), scores=sink)
    assert len(broker.read(topic)) == 100


@pytest.mark.slow
def test_while_catching_up_no_event_is_defaulted_whose_label_is_unread(broker, monkeypatch):
    held, hold = [], merge.MergingSource._hold

    def watch(self, messages):
        hold(self, messages)
        held.append(sum(map(len, self._buffers.values())))

    monkeypatch.setattr(merge.MergingSource, "_hold", watch)
    monkeypatch.setattr(merge, "MOST_HELD", 8 * 1_000 * merge.OVERHEAD)
    events, labels, frauds = broker.topic(), broker.topic(), range(0, 12_000, 10)
    messages = [{"id": n, "n": n} for n in range(12_000)]
    broker.send(events, messages, timestamp=lambda n: 1 + 1_000 * n)
    for n in frauds[::4]:  # each 30 s after its event, in batches so small that they come slowly
        messages = [{"id": n + 10 * i, "y": 1} for i in range(4)]
        broker.send(labels, messages, timestamp=lambda i, n=n: 1_000 * (n + 10 * i + 30))
    source = broker.kafka([events, labels], {"max.partition.fetch.bytes": 100})
    result = run(Recorder(), source, id="id", join=Join(timedelta(minutes=1), default_label=0))
    examples, counters = result.model.examples, result.counters
    assert [x["n"] for x, y in examples if y] == list(frauds)[: len(frauds) - counters.held]
    assert counters.defaulted + counters.waiting - counters.held == 10_800
    assert counters.waiting - counters.held < 60
    assert (counters.repeated, counters.late_labels) == (0, 0)
    assert max(held) < 9_000


def test_one_wrong_timestamp_neither_holds_up_its_partition_nor_moves_the_clock(broker):
    events, labels, frauds = broker.topic(), broker.topic(), range(0, 1_900, 10)
    messages = [{"id": n, "n": n} for n in range(2_000)]
    broker.send(events, messages, timestamp=lambda n: 10**12 if n == 500 else 1 + 1_000 * n)
    broker.send(labels, [{"id": n, "y": 1} for n in frauds], timestamp=lambda i: 10**4 * (i + 3))
    join = Join(timedelta(minutes=1), default_label=0)
    result = run(Recorder(), broker.kafka([events, labels]), id="id", join=join)
    assert [x["n"] for x, y in result.model.examples if y] == list(frauds)
    assert 1_930 < result.learned < 1_945


HOUR = 3_600
FRAUDS = list(range(0, 2_000, 10))


def backfill():
    """Payments an hour apart, and for one in ten a label five hours later."""
    events = [{"id": n, "n": n, "at": 1.6e9 + n * HOUR} for n in range(2_000)]
    return events, [{"id": n, "y": 1, "at": 1.6e9 + (n + 5) * HOUR} for n in FRAUDS]


def frauds_learned(source):
    join = Join(timedelta(hours=48), default_label=0)
    result = run(Recorder(), source, id="id", time="at", join=join)
    assert result.counters.late_labels == result.counters.expired_labels == 0
    return [x["n"] for x, y in result.model.examples if y]


@pytest.mark.slow
@pytest.mark.parametrize("labels_first", [False, True])
def test_a_backfill_is_merged_by_the_times_of_its_events(labels_first, broker):
    topics, (events, labels) = [broker.topic(), broker.topic()], backfill()
    labels[:0] = [b"junk", None] * 8
    labels[60:60] = [b"junk"] * 8
    del labels[100]["at"]
    labels[120]["at"] = 1.7e9
    broker.send(topics[0], events, timestamp=2_000)
    broker.send(topics[1], labels, timestamp=1_000 if labels_first else 3_000)
    assert frauds_learned(broker.kafka(topics))[:195] == FRAUDS[:195]


def test_labels_with_no_time_go_by_kafkas_timestamps(broker):
    topics, (events, labels) = [broker.topic(), broker.topic()], backfill()
    broker.send(topics[0], events, timestamp=lambda n: 1 + n)
    undated = [{"id": label["id"], "y": 1} for label in labels]
    broker.send(topics[1], undated, timestamp=lambda i: 6 + FRAUDS[i])
    assert frauds_learned(broker.kafka(topics))[:195] == FRAUDS[:195]


def test_parse_gets_each_message_once_and_in_order(broker):
    topic, order = broker.topic(), []
    broker.send(topic, [{"id": n, "n": n} for n in range(500)], timestamp=lambda n: 1 + n)
    run(Recorder(), broker.kafka(topic), id="id", parse=lambda event: order.append(event["n"]))
    assert order == list(range(500))


def test_a_client_error_while_merging_skips_no_message(broker, checkpoint, monkeypatch):
    def fail_once_there_are_messages(self):
        if any(self._connection.fetched.values()):
            raise RuntimeError("cannot pause")

    topic = broker.topic()
    broker.send(topic, [{"id": n, "n": n, "y": 0} for n in range(1_500)], partition=0)
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="cannot pause"):
        patch.setattr(merge.MergingSource, "_throttle", fail_once_there_are_messages)
        run(Recorder(), broker.kafka(topic), id="id", checkpoint=checkpoint)
    result = run(Recorder(), broker.kafka(topic), id="id", checkpoint=checkpoint)
    assert learned(result) == list(range(1_500))


def test_a_lone_label_is_joined_whatever_its_rate(broker):
    topic = broker.topic()
    broker.send(topic, [{"id": 1, "n": 1}, {"id": 1, "y": 1}], headers={RATE_HEADER: "2"})
    assert run(Recorder(), broker.kafka(topic), id="id").model.examples == [({"n": 1}, 1)]


def test_a_followed_topic_is_read_as_it_grows(broker):
    topic, shared, stop = broker.topic(), SharedModel(Recorder()), threading.Event()
    with ThreadPoolExecutor() as pool:
        try:
            job = pool.submit(run, shared, broker.kafka(topic, follow=True), id="id", stop=stop)
            for n in range(3):  # the other partitions stay silent, and must not hold this one up
                broker.send(topic, [{"id": n, "n": n, "y": 0}], partition=n)
                wait_until(lambda n=n: shared.counters.learned == n + 1)
        finally:
            stop.set()
    assert learned(job.result()) == [0, 1, 2]


@pytest.mark.slow
def test_offsets_past_retention_stop_the_run_unless_gaps_are_allowed(own_mock, checkpoint, caplog):
    topic = own_mock.topic()
    own_mock.send(topic, numbered(range(20)))
    run(Recorder(), own_mock.kafka(topic), checkpoint=checkpoint)
    own_mock.overfill(topic)
    with pytest.raises(SourceError, match=r"\[0\] goes on at offset 5, .* past retention"):
        run(Recorder(), own_mock.kafka(topic), checkpoint=checkpoint)
    result = run(Recorder(), own_mock.kafka(topic, allow_gaps=True), checkpoint=checkpoint)
    assert 20 < result.learned < 28
    assert [n for n in learned(result) if n >= 0] == list(range(20))
    assert "past retention" in caplog.text


def test_offsets_from_another_cluster_are_refused(broker, own_mock, checkpoint):
    run(Recorder(), broker.kafka(broker.topic()), checkpoint=checkpoint)
    with pytest.raises(SourceError, match="another cluster"):
        run(Recorder(), own_mock.kafka(own_mock.topic()), checkpoint=checkpoint)


@pytest.mark.slow
def test_a_broker_that_goes_away_ends_the_run_with_all_saved(own_mock, checkpoint):
    topic = own_mock.topic()
    own_mock.send(topic, numbered(range(40)))
    source = own_mock.kafka(topic, follow=True, timeout=1.5)
    with SharedModel(Recorder(), checkpoint) as shared, ThreadPoolExecutor() as pool:
        job = pool.submit(run, shared, source)
        wait_until(lambda: shared.counters.learned == 40)
        own_mock.close()
        with pytest.raises(SourceError, match=r"cannot reach .* after 1\.5 s"):
            job.result(60)
        assert load(checkpoint).counters.learned == 40


@pytest.mark.slow
def test_scores_that_are_not_delivered_are_not_checkpointed_past(own_mock, checkpoint):
    sink = own_mock.kafka(own_mock.topic(), timeout=2.5)  # the first ten must make it under load

    def source():
        yield from payments(10)
        own_mock.close()
        yield from payments(5)

    with pytest.raises(DeliveryError, match="timed out"):
        run(Recorder(), source(), checkpoint=checkpoint, checkpoint_every=10, scores=sink)
    assert load(checkpoint).counters.learned == 10
