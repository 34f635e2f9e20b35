"""Three brokers with TLS and SCRAM, which die and restart. These run with `--kafka-cluster 1`.

A broker takes long to come back, so each fault meets many jobs at once, each on topics of its own.
No job is started again unless the test has killed it.
"""

import json
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count, product
from pathlib import Path

import pytest

from streamsample import StreamSampler
from streamsample.service import Join, Kafka, load, relay, run
from tests.apache_kafka import ApacheKafka
from tests.pages import ROOT, run_snippets
from tests.service.brokers import Broker, group
from tests.service.helpers import HALF, Recorder, processes, start, wait_until

EVENTS = 4_000
# So that a job is still fetching when a leader dies, and has not got it all in advance.
SHORT_QUEUE = {"queued.min.messages": 100, "max.partition.fetch.bytes": 1_000}


@pytest.fixture(scope="module")
def servers(request):
    if not request.config.getoption("--kafka-cluster"):
        pytest.skip("needs --kafka-cluster")
    with ApacheKafka(nodes=3) as servers:
        yield servers


class Cluster(Broker):
    def __init__(self, servers):
        super().__init__(servers.config("LOGIN"))
        self.nodes = servers.nodes
        self._servers = servers

    def topic_led_by(self, node, name=None):
        return self.topic(name, replicas=[(node.id + n) % 3 for n in range(3)])

    def leaders(self, topic):
        partitions = self.admin.list_topics(topic, timeout=30).topics[topic].partitions
        return {partition.leader for partition in partitions.values()}

    def heal(self):
        """Until every partition has its three copies again."""

        def is_whole():
            topics = self.admin.list_topics(timeout=30).topics.values()
            return all(len(p.isrs) == 3 for topic in topics for p in topic.partitions.values())

        self._servers.start()
        wait_until(is_whole, seconds=120, pause=0.5)


@pytest.fixture
def cluster(servers):
    cluster = Cluster(servers)
    cluster.heal()
    yield cluster
    for child in processes.active_children():
        child.kill()
    cluster.close()


def is_fraud(n):
    return int(n * 7919 % 13 == 0)


def pacing(taken, seconds):
    """A `parse` that counts the messages, and makes catching up outlast a leader's election."""

    def parse(event):
        taken.value += 1
        time.sleep(seconds)
        return event

    return parse


def learn(source, sink, checkpoint, max_age, taken, pause):
    joining = {"id": "id", "join": Join(max_age, default_label=0)}
    saving = {"checkpoint": checkpoint, "checkpoint_every": 200}
    run(Recorder(), source, parse=pacing(taken, pause), scores=sink, **joining, **saving)


def relay_all(source, sink, _checkpoint, _max_age, taken, pause):
    parse = pacing(taken, pause)
    relay(StreamSampler(HALF, method="over"), source, sink, parse=lambda e: parse(e) | {"y": 1})


class Job:
    """A learner that joins payments to chargebacks, or a relay of the payments."""

    def __init__(self, work, cluster, leaders, folder, max_age, **options):
        self._work = work
        self._max_age = max_age
        self._cluster = cluster
        self.topics = {role: cluster.topic_led_by(node) for role, node in leaders.items()}
        roles = ["payments", "labels"] if work is learn else ["payments"]
        # The older protocol lets a group forget a worker that was killed in seconds.
        member = group(**{"group.protocol": "classic", "session.timeout.ms": 6_000})
        self._source = cluster.kafka(
            [self.topics[r] for r in roles], member | SHORT_QUEUE, **options
        )
        self._checkpoint = folder / self.topics["sink"]
        self.taken = processes.Value("i", lock=False)
        self.sent = 0
        self.settled = 0  # events whose output must never come again

    def send(self, count):
        """A chargeback is dated 50 payments later. It is sent first, so it cannot come too late."""
        for first in range(self.sent, self.sent + count, 200):
            ids = range(first, first + 200)
            frauds = [n for n in ids if is_fraud(n)]
            for role, events, times in (
                ("labels", [{"id": n, "y": 1} for n in frauds], [n + 50 for n in frauds]),
                ("payments", [{"id": n, "n": n} for n in ids], ids),
            ):
                dated = [1 + time for time in times]
                self._cluster.send(self.topics[role], events, timestamp=dated.__getitem__)
        self.sent += count

    def start(self, pause=0):
        sink = self._cluster.kafka(self.topics["sink"])
        args = self._source, sink, self._checkpoint, self._max_age, self.taken, pause
        self.process = start(self._work, *args)

    def wait(self):
        self.process.join(180)
        assert self.process.exitcode == 0

    def has_committed_all(self):
        assert self.process.is_alive()
        return self._cluster.committed(self.topics["payments"], self._source.config) == self.sent

    def check(self):
        output = [json.loads(m.value())["id"] for m in self._cluster.read(self.topics["sink"])]
        assert set(output) == set(range(self.sent))
        assert sum(n < self.settled for n in output) == self.settled
        if self._work is learn:
            saved = load(self._checkpoint)
            learned = [(x["n"], y) for x, y in saved.model.examples]
            # Which events still wait depends on the order across partitions, which may differ.
            assert [(n, y) for n, y in learned if y != is_fraud(n)] == []
            assert len(dict(learned)) == len(learned) == self.sent - self._max_age - 1
            assert saved.counters.waiting == self._max_age + 1
            assert saved.counters.scored == self.sent
            assert saved.counters.repeated == 0  # the join had nothing to hide


def test_nothing_is_lost_or_learned_twice_when_a_leader_dies(
    round_, cluster, tmp_path, record_property
):
    victim, other = (cluster.nodes[(round_ + n) % 3] for n in range(2))
    moments = ["during catch-up", "at a first start", "at a restart"]
    learners = [*product([learn], ["labels", "payments", "sink"], moments, [False])]
    # Whether the client hides a leader's death depends on the broker that it happens to ask.
    learners += learners[:1] * 3
    relays = product([relay_all], ["payments", "sink"], moments, [False])
    with_gaps = product([learn, relay_all], ["payments"], moments[2:], [True])
    jobs = {}
    for work, role, moment, allow_gaps in (*learners, *relays, *with_gaps):
        leaders = {"payments": other, "labels": other, "sink": other, role: victim}
        jobs[Job(work, cluster, leaders, tmp_path, max_age=100, allow_gaps=allow_gaps)] = moment
        whose = "sink" if role == "sink" else "source"
        who = "learner" if work is learn else "relay"
        record_property("survived", f"{who}: its {whose}'s leader is killed {moment}")
    catching_up, _, restarting = ([job for job in jobs if jobs[job] == m] for m in moments)

    for job in restarting:
        job.send(EVENTS // 2)
        job.start()
    for job in restarting:
        job.wait()
        job.settled = job.sent
    for job in jobs:
        job.send(EVENTS - job.sent)
    for job in catching_up:
        job.start(pause=0.004)
    wait_until(lambda: all(job.taken.value > 100 for job in catching_up))
    time.sleep(random.Random(round_).random())
    assert all(job.taken.value < EVENTS - 500 for job in catching_up)
    assert all(victim.id in {*map(min, map(cluster.leaders, j.topics.values()))} for j in jobs)

    victim.kill()
    for job in jobs.keys() - catching_up:
        job.start()
    for job in jobs:
        job.wait()
        job.check()


def test_nothing_is_lost_or_learned_twice_through_a_rolling_restart_and_kills(
    round_, cluster, tmp_path, record_property
):
    rng = random.Random(round_)
    leaders = dict(zip(["payments", "labels", "sink"], rng.sample(cluster.nodes, 3), strict=True))
    options = {"max_age": 1_000, "follow": True}  # live partitions do not fill in step
    jobs = [Job(work, cluster, leaders, tmp_path, **options) for work in [learn, relay_all] * 2]
    killed = dict(zip(["learner", "relay"], jobs, strict=False))

    def roll():
        for node in cluster.nodes:
            node.stop()
            cluster.heal()
            record_property("survived", "two learners and two relays: a broker is restarted")

    for job in jobs:
        job.start(pause=0.001)
    with ThreadPoolExecutor() as pool:
        rolling = pool.submit(roll)
        while not rolling.done():
            for job in jobs:
                job.send(200)
                assert job.process.is_alive()
            time.sleep(rng.random())
            for name, job in killed.items():
                if job.taken.value > 600:
                    job.process.kill()
                    job.process.join()
                    job.taken.value = 0
                    job.start(pause=0.001)
                    record_property("survived", f"{name}: it is killed during a rolling restart")
        rolling.result()
    for job in jobs:
        wait_until(job.has_committed_all, seconds=120, pause=0.5)
        job.process.terminate()
        job.wait()
        job.check()


def test_the_tutorials_service_ends_as_from_its_file_though_a_leader_dies(
    round_, cluster, tmp_path, monkeypatch, record_property
):
    monkeypatch.chdir(tmp_path)
    page = run_snippets(ROOT / "docs" / "tutorial.md", until="Each payment gets a line")
    shutil.copy("fraud.checkpoint", "warm")
    page["append"](page["messages"])
    from_file = page["serve"]("live.jsonl")
    scores = Path("scores.jsonl").read_text()
    Path("scores.jsonl").unlink()
    shutil.copy("warm", "fraud.checkpoint")

    victim = cluster.nodes[round_ % 3]
    topics = [cluster.topic_led_by(node) for node in (cluster.nodes[victim.id - 1], victim)]
    for first in range(0, len(page["messages"]), 200):
        for topic, is_chargeback in zip(topics, (False, True), strict=True):
            some = page["messages"][first : first + 200]
            cluster.send(topic, [m for m in some if ("fraud" in m) == is_chargeback])
    read = count()

    def kill_on_the_way(value, context):
        if next(read) == 1_000:
            victim.kill()
        time.sleep(0.002)
        return value

    config = cluster.config | SHORT_QUEUE
    result = page["serve"](Kafka(topics, config, deserializer=kill_on_the_way, follow=False))
    assert victim.id not in cluster.leaders(topics[1])
    assert result.counters == from_file.counters
    assert Path("scores.jsonl").read_text() == scores
    record_property("survived", "the tutorial's service: the chargebacks' leader is killed")
