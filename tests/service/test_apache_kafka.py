"""What only a real broker can show. These run with `pytest --apache-kafka`."""

import json
import logging
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from statistics import fmean

import pytest
from confluent_kafka import TopicPartition, admin

from streamsample import StreamSampler
from streamsample.service import SharedModel, SourceError, TooManyRejections, relay, run
from streamsample.service.io.kafka import merge
from streamsample.service.io.kafka import sink as kafka_sink
from tests.link import Link
from tests.service.brokers import group, learned, numbered
from tests.service.helpers import HALF, Recorder, payments, processes, start, wait_until

pytestmark = pytest.mark.usefixtures("apache_kafka")

PROTOCOLS = {
    "classic": {"group.protocol": "classic", "session.timeout.ms": 4_000},
    "cooperative": {
        "group.protocol": "classic",
        "session.timeout.ms": 4_000,
        "partition.assignment.strategy": "cooperative-sticky",
    },
    "consumer": {"group.protocol": "consumer"},
}


def member_of(protocol):
    heartbeat = {} if protocol == "consumer" else {"heartbeat.interval.ms": 300}
    return group(**PROTOCOLS[protocol], **heartbeat)


@contextmanager
def running(job, *args, **options):
    """Runs a loop or a relay in a thread. Gives a `wait_until` that fails as soon as that does."""
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        future = pool.submit(job, *args, **options, stop=stop)
        try:
            yield lambda condition: wait_until(lambda: future.done() or condition())
        finally:
            stop.set()
        future.result()


def with_ids(numbers):
    return [{"id": n, "n": n, "y": n % 2} for n in numbers]


def rare(numbers):
    return [{"n": n, "y": 1} for n in numbers]


def keeping_all():
    """Once each, as long as they are of one class."""
    return StreamSampler(HALF, method="over")


def numbers_in(messages):
    return sorted(json.loads(message.value())["n"] for message in messages)


def test_the_learner_and_the_relay_outlast_a_restart_of_the_broker(
    broker, apache_kafka, checkpoint
):
    topic, scores, copies = broker.topic(), broker.topic(), broker.topic()
    quick = {"reconnect.backoff.max.ms": 200}
    shared, sampler, settings = SharedModel(Recorder(), checkpoint), StreamSampler(HALF), group()
    relayed = broker.kafka(topic, group(**quick), follow=True), broker.kafka(copies, quick)
    source = broker.kafka(topic, settings | quick, follow=True)
    options = {"id": "id", "scores": broker.kafka(scores, quick), "checkpoint_every": 500}

    def slowly(event):  # so that the broker goes while there is output to deliver
        time.sleep(0.001)
        return event

    with (
        shared,
        running(run, shared, source, parse=slowly, **options) as until,
        running(relay, sampler, *relayed, parse=slowly),
    ):
        broker.send(topic, with_ids(range(5_000)))
        until(lambda: min(shared.counters.learned, sampler.seen.total()) > 100)
        apache_kafka.nodes[0].stop()
        assert shared.counters.learned < 5_000
        apache_kafka.start()
        broker.send(topic, with_ids(range(5_000, 6_000)))
        until(lambda: shared.counters.learned == 6_000)
        until(lambda: broker.committed(topic, relayed[0].config) == 6_000)
    assert learned(shared) == list(range(6_000))
    assert Counter(int(score.key()) for score in broker.read(scores)) == Counter(range(6_000))
    assert len(broker.read(copies)) == sampler.kept.total() > 0


@pytest.mark.parametrize("id", [None, "id"])
def test_only_committed_transactions_are_learned(id, broker, checkpoint, monkeypatch):
    monkeypatch.setattr(merge, "MOST_HELD", 40 * merge.OVERHEAD)
    topic = broker.topic()
    producer = broker.transaction()
    for first in range(0, 400, 100):
        broker.send(topic, with_ids(range(first, first + 100)), producer)
        producer.abort_transaction() if first % 200 else producer.commit_transaction()
        producer.begin_transaction()
    broker.send(topic, with_ids(range(400, 500)), producer)
    broker.send(topic, with_ids(range(500, 600)))  # behind the one that is open
    result = run(Recorder(), broker.kafka(topic), id=id, checkpoint=checkpoint)
    assert learned(result) == [*range(100), *range(200, 300)]
    producer.commit_transaction()
    wait_until(lambda: len(broker.read(topic)) == 400)
    result = run(Recorder(), broker.kafka(topic), id=id, checkpoint=checkpoint)
    assert learned(result) == [*range(100), *range(200, 300), *range(400, 600)]


def test_an_open_transaction_among_the_labels_holds_up_no_score(broker):
    events, labels, shared = broker.topic(), broker.topic(), SharedModel(Recorder())
    producer = broker.transaction()
    source = broker.kafka([events, labels], follow=True, timeout=1.5)
    with running(run, shared, source, id="id", scores=lambda score: None) as until:
        for n in range(0, 100, 10):  # for longer than the timeout
            broker.send(labels, [{"id": n, "y": 1}], producer)
            broker.send(events, [{"id": i, "n": i} for i in range(n, n + 10)])
            until(lambda n=n: shared.counters.scored == n + 10)
            time.sleep(0.25)
        assert shared.counters.learned + shared.counters.held == 0
        producer.commit_transaction()
        until(lambda: shared.counters.learned + shared.counters.held == 10)


def test_the_relay_passes_on_only_committed_transactions(broker):
    topic, sink, producer = broker.topic(), broker.topic(), broker.transaction()
    for first, end in ((0, producer.commit_transaction), (10, producer.abort_transaction)):
        broker.send(topic, rare(range(first, first + 10)), producer)
        end()
        producer.begin_transaction()
    broker.send(topic, rare(range(20, 30)), producer)
    relay(keeping_all(), broker.kafka(topic, group()), broker.kafka(sink))
    assert numbers_in(broker.read(sink)) == list(range(10))


@pytest.mark.parametrize("id", [None, "id"])
def test_a_compacted_topic_is_read_across_its_holes(id, broker, checkpoint):
    compact = {"cleanup.policy": "compact", "segment.ms": 100, "min.cleanable.dirty.ratio": 0}
    topic = broker.topic(settings=compact)
    broker.send(topic, with_ids(range(5)), key=lambda i: str(i % 10), partition=0)
    run(Recorder(), broker.kafka(topic), id=id, checkpoint=checkpoint)
    broker.send(topic, [*with_ids(range(5, 104)), None], key=lambda i: str(i % 10), partition=0)
    time.sleep(0.2)
    broker.send(topic, with_ids([200]), key="starts a new segment", partition=0)
    wait_until(lambda: len(broker.read(topic)) == 11)
    result = run(Recorder(), broker.kafka(topic), id=id, checkpoint=checkpoint)
    assert learned(result) == [*range(5), *range(95, 104), 200]
    assert result.rejected == 0


def test_added_partitions_are_read_from_their_start(broker, checkpoint, caplog):
    caplog.set_level(logging.INFO, "streamsample")
    topic, sink, sampler = broker.topic(), broker.topic(), StreamSampler(HALF)

    def add(partition, numbers):
        broker.admin.create_partitions([admin.NewPartitions(topic, partition + 1)])[topic].result()
        wait_until(lambda: partition in broker.partitions(topic))
        broker.reconnect()
        broker.send(topic, with_ids(numbers), partition=partition)

    latest = {"auto.offset.reset": "latest"}
    run(Recorder(), broker.kafka(topic, latest), id="id", checkpoint=checkpoint)
    relayed = broker.kafka(topic, group(**latest), follow=True), broker.kafka(sink)
    with SharedModel(Recorder(), checkpoint) as shared, running(relay, sampler, *relayed):
        wait_until(lambda: "Took on" in caplog.text)
        add(4, range(10))  # while the learner is down
        source = broker.kafka(topic, latest, follow=True, timeout=3)
        with running(run, shared, source, id="id") as until:
            until(lambda: shared.counters.learned == 10)
            add(5, range(10, 20))
            until(lambda: shared.counters.learned == sampler.seen.total() == 20)
    assert learned(shared) == list(range(20))


def test_a_topic_that_was_made_anew_is_noticed_at_a_restart(broker, checkpoint):
    topic = broker.topic()
    broker.send(topic, numbered(range(10)))
    run(Recorder(), broker.kafka(topic), checkpoint=checkpoint)
    broker.make_anew(topic)
    broker.send(topic, numbered(range(10, 35)))
    with pytest.raises(SourceError, match="made anew"):
        run(Recorder(), broker.kafka(topic), checkpoint=checkpoint)
    run(Recorder(), broker.kafka(topic, allow_gaps=True), checkpoint=checkpoint)
    assert learned(run(Recorder(), broker.kafka(topic), checkpoint=checkpoint)) == list(range(35))


@pytest.mark.parametrize("allow_gaps", [False, True])
@pytest.mark.parametrize("job", ["loop", "relay"])
def test_a_topic_that_is_made_anew_in_mid_run_is_noticed(job, allow_gaps, broker):
    topic, numbers = broker.topic(), set()
    source = broker.kafka(
        topic, member_of("classic"), follow=True, timeout=6, allow_gaps=allow_gaps
    )
    args = (run, Recorder(), source)
    if job == "relay":
        args = (relay, keeping_all(), source, broker.kafka(broker.topic()))

    def go_through():
        with running(*args, parse=lambda event: numbers.add(event["n"]) or event) as until:
            broker.send(topic, rare(range(10)))
            until(lambda: len(numbers) == 10)
            broker.make_anew(topic)
            broker.send(topic, rare(range(10, 35)))
            until(lambda: allow_gaps and len(numbers) == 35)

    if allow_gaps:
        go_through()
    else:
        with pytest.raises(SourceError, match="made anew"):
            go_through()


@pytest.mark.parametrize("id", [None, "id"])
def test_messages_that_are_deleted_in_mid_run_are_a_gap(id, broker, caplog):
    topic = broker.topic()
    for first in range(0, 3_000, 50):  # in many batches, of which the client holds few
        broker.send(topic, with_ids(range(first, first + 50)), partition=0)
    little = {"queued.min.messages": 1, "max.partition.fetch.bytes": 100}

    numbers = []

    def delete(event):
        numbers.append(event["n"])
        if event["n"] == 0:
            [deletion] = broker.admin.delete_records([TopicPartition(topic, 0, 2_900)]).values()
            deletion.result()
        return event

    source = broker.kafka(topic, little, allow_gaps=True)
    run(Recorder(), source, id=id, parse=delete)
    assert numbers == [*range(len(numbers) - 100), *range(2_900, 3_000)]
    assert "past retention" in caplog.text


def test_a_message_that_the_broker_refuses_is_a_dead_letter_and_order_is_kept(broker):
    source = broker.topic(settings={"message.timestamp.after.max.ms": 10**12})
    sink, letters, now = broker.topic(), [], round(1000 * time.time())
    ahead = {7, 150, 151}
    broker.send(
        source,
        [*rare(range(300)), None],
        key=lambda i: str(i % 10),
        partition=0,
        timestamp=lambda i: now + 10**8 * (i in ahead),
    )
    args = broker.kafka(source, group()), broker.kafka(sink, {"batch.num.messages": 16})
    result = relay(keeping_all(), *args, dead_letters=letters.append)
    assert (result.kept, result.rejected) == (297, 3)
    assert {json.loads(letter.event)["n"] for letter in letters} == ahead
    assert "INVALID_TIMESTAMP" in letters[0].reason
    copies = broker.read(sink)
    assert set(numbers_in(m for m in copies if m.value())) == set(range(300)) - ahead
    last = {int(m.key()): m.value() and json.loads(m.value())["n"] for m in copies}
    assert last == {0: None} | {key: 290 + key for key in range(1, 10)}
    assert len(copies) <= 298 + len(last)
    assert relay(keeping_all(), *args).seen == 0


def test_a_sink_that_refuses_everything_uses_up_no_input(broker):
    topic, settings = broker.topic(), group()
    broker.send(topic, rare(range(20)))
    needs_keys = broker.kafka(broker.topic(settings={"cleanup.policy": "compact"}))
    with pytest.raises(TooManyRejections, match="INVALID_RECORD"):
        relay(keeping_all(), broker.kafka(topic, settings), needs_keys)
    assert broker.committed(topic, settings) == 0


def test_nothing_is_committed_past_refusals_that_go_on(broker):
    topic, settings = broker.topic(), group()
    needs_keys = broker.kafka(broker.topic(settings={"cleanup.policy": "compact"}))
    source, letters = broker.kafka(topic, settings, follow=True), []
    with running(relay, keeping_all(), source, needs_keys, dead_letters=letters.append) as until:
        broker.send(topic, rare(range(4)), key="k")
        until(lambda: broker.committed(topic, settings) == 4)
        broker.send(topic, rare(range(5)), partition=0)
        until(lambda: len(letters) == 5)
    assert broker.committed(topic, settings) == 4


def test_an_offset_inside_an_open_transaction_is_no_gap(broker, checkpoint):
    topic, producer = broker.topic(), broker.transaction()
    broker.send(topic, numbered(range(10)), producer)
    for level in ("read_uncommitted", "read_committed"):
        source = broker.kafka(topic, {"isolation.level": level})
        assert run(Recorder(), source, checkpoint=checkpoint).learned == 10


def test_rights_on_the_topics_are_enough_for_the_learner(broker, checkpoint, caplog):
    topic, settings = broker.topic(), group()
    broker.send(topic, numbered(range(20)))

    def rule(kind, name):
        literal, everything = admin.ResourcePatternType.LITERAL, admin.AclOperation.ALL
        deny = admin.AclPermissionType.DENY
        return kind(admin.ResourceType.GROUP, name, literal, "User:*", "*", everything, deny)

    for creation in broker.admin.create_acls([rule(admin.AclBinding, "*")]).values():
        creation.result()
    try:
        with pytest.raises(SourceError, match="needs the right Read on the group"):
            relay(keeping_all(), broker.kafka(topic, settings), broker.kafka(broker.topic()))
        caplog.clear()
        shared = SharedModel(Recorder())
        with running(run, shared, broker.kafka(topic, follow=True)) as until:
            until(lambda: shared.counters.learned == 20)
            time.sleep(0.5)
        assert "authorization" not in caplog.text.lower()
        assert run(Recorder(), broker.kafka(topic, settings), checkpoint=checkpoint).learned == 20
        assert "needs the right Read on the group" in caplog.text
    finally:
        for deletion in broker.admin.delete_acls([rule(admin.AclBindingFilter, "*")]).values():
            deletion.result()


@pytest.mark.parametrize("failing", [0, 50])
def test_no_score_is_lost_or_overtaken_when_a_batch_is_retried(failing, broker, apache_kafka):
    topic = broker.topic()
    with Link(apache_kafka.nodes[0]) as link:

        def events():
            for n, event in enumerate(with_ids(range(100))):
                if n == failing:
                    link.fails_next_batch.set()
                yield event
                time.sleep(0.002)

        singly = broker.kafka(topic, link.config | {"batch.num.messages": 1})
        run(Recorder(), events(), id="id", scores=singly)
        assert link.has_failed_one.is_set()
    scores = [(message.partition(), int(message.key())) for message in broker.read(topic)]
    assert sorted(id for _, id in scores) == list(range(100))
    assert sorted(scores, key=lambda score: score[0]) == sorted(scores)


def test_scores_reach_partitions_that_are_added_in_mid_run(broker, monkeypatch):
    topic = broker.topic()

    def events():
        yield from with_ids(range(50))
        broker.admin.create_partitions([admin.NewPartitions(topic, 8)])[topic].result()
        wait_until(lambda: len(broker.partitions(topic)) == 8)
        monkeypatch.setattr(kafka_sink, "KNOWN_FOR", 0)
        yield from with_ids(range(50, 100))

    run(Recorder(), events(), id="id", scores=broker.kafka(topic))
    last = {TopicPartition(topic, n): admin.OffsetSpec.latest() for n in range(8)}
    ends = [answer.result().offset for answer in broker.admin.list_offsets(last).values()]
    assert min(ends) > 0
    assert sum(ends) == 100


def test_kafkas_own_tool_shows_the_learners_lag(broker, apache_kafka, checkpoint):
    topic, settings = broker.topic(), group()
    broker.send(topic, numbered(range(40)))
    run(Recorder(), broker.kafka(topic, settings), checkpoint=checkpoint)
    broker.send(topic, numbered(range(12)))
    report = apache_kafka.tool(
        "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
        *(
            "--bootstrap-server",
            broker.config["bootstrap.servers"],
            "--describe",
            "--group",
            settings["group.id"],
        ),
    )
    header, *rows = [
        line.split() for line in report.splitlines() if "GROUP" in line or topic in line
    ]
    assert [row[header.index("LAG")] for row in rows] == ["3"] * 4


def work(source, sink, seed, seen):
    def count(event):
        seen.value += 1
        return event

    relay(StreamSampler(HALF, seed=seed), source, sink, parse=count)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_three_relay_workers_lose_no_rare_event_through_rebalances_and_a_kill(protocol, broker):
    topic, output, settings, events = broker.topic(), broker.topic(), member_of(protocol), []
    source, sink = broker.kafka(topic, settings, follow=True), broker.kafka(output)
    seen = [processes.Value("i", lock=False) for _ in range(4)]
    workers = []

    def send_until_busy(*numbers):
        """Until each of these workers has taken more events."""
        before = [count.value for count in seen]
        while any(seen[n].value < before[n] + 2_000 for n in numbers):
            assert len(events) < 400_000
            first, more = len(events), payments(400, seed=len(events))
            broker.send(topic, more, key=lambda i, first=first: str(first + i))
            events.extend(more)
            time.sleep(0.05)

    def join():
        workers.append(start(work, source, sink, len(workers), seen[len(workers)]))

    try:
        for count in (1, 2, 3):
            join()
            send_until_busy(*range(count))
        workers[0].kill()
        join()
        send_until_busy(1, 2, 3)
        workers[1].terminate()
        send_until_busy(2, 3)
        wait_until(lambda: broker.committed(topic, settings) == len(events))
    finally:
        for worker in workers:
            if worker is not workers[1]:
                worker.terminate()
            worker.join(60)
    assert [worker.exitcode for worker in workers[1:]] == [0, 0, 0]
    kept = [int(message.key()) for message in broker.read(output)]
    assert {i for i, event in enumerate(events) if event["y"]} <= set(kept)
    assert fmean(events[i]["y"] for i in kept) == pytest.approx(0.5, abs=0.02)
    assert len(set(kept)) > 0.9 * len(kept)
