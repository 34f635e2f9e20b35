"""Many `kill -9`s at random moments, every other one in the midst of a checkpoint write."""

import json
import random
import time
from collections import Counter

import pytest

from streamsample.service import Join, JsonLines, load, run
from tests.service.helpers import (
    Recorder,
    as_lines,
    fraud_model,
    payments,
    predictions,
    with_late_labels,
)
from tests.service.kills import kill_at

KILLS = 20


def kill_repeatedly(job, checkpoint, *args, kills=KILLS):
    rng, progress, logs = random.Random(0), [], 0
    for kill in range(kills):
        with kill_at(job, (checkpoint, *args), rng.randrange(50, 250), in_a_write=kill % 2):
            time.sleep(rng.random() / 100)
        logs += checkpoint.with_name(f"{checkpoint.name}-wal").stat().st_size > 0
        progress.append(load(checkpoint).counters.scored)
    assert logs and len(set(progress)) > kills // 2


def from_file(checkpoint, file, scores, **options):
    join = Join(max_age=100, default_label=0)
    options |= {"checkpoint": checkpoint, "scores": scores}
    return run(fraud_model(), JsonLines(file), id="id", join=join, **options)


@pytest.mark.parametrize(
    ("kills", "n"), [(4, 3_000), pytest.param(KILLS, 9_000, marks=pytest.mark.slow)]
)
def test_a_files_model_ends_as_if_it_had_never_been_killed(kills, n, checkpoint, file, tmp_path):
    messages = list(with_late_labels(payments(n), delay=60))
    messages[::97] = ["junk"] * len(messages[::97])
    file.write_bytes(as_lines(messages))
    scores, unkilled_scores = tmp_path / "scores.jsonl", []

    kill_repeatedly(from_file, checkpoint, file, scores, kills=kills)
    killed = from_file(checkpoint, file, scores)
    unkilled = from_file(tmp_path / "unkilled.checkpoint", file, unkilled_scores.append)

    assert predictions(killed.model) == predictions(unkilled.model)
    assert killed.counters == unkilled.counters
    assert killed.learned > n * 8 / 9
    published = {line for line in scores.read_text().splitlines() if line.endswith("}}")}
    in_order = sorted(map(json.loads, published), key=lambda score: score["id"])
    assert in_order == [score.to_dict() for score in unkilled_scores]


def from_kafka(checkpoint, source, id, **options):
    options |= {"checkpoint": checkpoint, "scores": lambda score: None}
    return run(Recorder(), source, id=id, **options)


@pytest.mark.slow
def test_kills_leave_each_event_of_a_topic_learned_exactly_once(checkpoint, broker):
    topic = broker.topic()
    broker.send(topic, [{"n": n, "y": n % 2} for n in range(9_000)])
    kill_repeatedly(from_kafka, checkpoint, broker.kafka(topic), None)
    result = from_kafka(checkpoint, broker.kafka(topic), None)
    assert Counter(x["n"] for x, _ in result.model.examples) == Counter(range(9_000))


@pytest.mark.slow
def test_kills_leave_each_event_learned_once_with_its_label_from_another_topic(checkpoint, broker):
    topics = [broker.topic(), broker.topic()]
    broker.send(topics[0], [{"id": n, "n": n} for n in range(4_500)], timestamp=lambda n: 1 + n)
    broker.send(topics[1], [{"id": n, "y": n % 2} for n in range(4_500)], timestamp=lambda n: 9 + n)
    kill_repeatedly(from_kafka, checkpoint, broker.kafka(topics), "id")
    result = from_kafka(checkpoint, broker.kafka(topics), "id")
    assert sorted((x["n"], y) for x, y in result.model.examples) == [
        (n, n % 2) for n in range(4_500)
    ]
    assert result.counters.repeated == 0  # the join had nothing to hide
