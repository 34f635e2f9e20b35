import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamsample.service import BadEvent, CheckpointError, Replica, SharedModel, load, run
from tests.service.helpers import fraud_model, payments, start, wait_until

X = {"a": 2.0, "b": 1}


def learn(checkpoint):
    run(fraud_model(), payments(6_000, seed=1), checkpoint=checkpoint, checkpoint_every=100)


@pytest.mark.slow
def test_threads_score_while_another_process_saves(checkpoint):
    run(fraud_model(), payments(500), checkpoint=checkpoint)
    replica, learner = Replica(checkpoint, check_every=0), start(learn, checkpoint)

    def score(_):
        versions = []
        while learner.is_alive():
            assert replica.predict(X).ready
            versions.append(replica.learned)
        return versions

    with ThreadPoolExecutor(2) as pool:
        for versions in pool.map(score, range(2)):
            assert versions == sorted(versions)
            assert len(set(versions)) > 2
    wait_until(lambda: replica.learned == 6_500)
    assert replica.predict(X, id="p").probabilities == load(checkpoint).predict(X).probabilities
    assert replica.predict(X, id="p").id == "p"


def test_the_file_is_looked_at_only_so_often(checkpoint):
    with SharedModel(fraud_model(), checkpoint) as learner:
        learner.save()
        eager, lazy = (Replica(checkpoint, check_every=seconds) for seconds in (0, 3_600))
        for count in range(1, 20):  # too fast for the file's time alone to tell them apart
            learner.learn(X, count % 2)
            learner.save()
            assert (eager.learned, lazy.learned) == (count, 0)


def test_a_damaged_or_missing_file_leaves_the_last_model_serving(checkpoint, tmp_path, caplog):
    with pytest.raises(CheckpointError, match="cannot read"):
        Replica(checkpoint)
    run(fraud_model(), payments(500), checkpoint=checkpoint)
    replica = Replica(checkpoint, check_every=0)
    before = replica.predict(X)
    for harm in (lambda: checkpoint.write_bytes(b"torn"), checkpoint.unlink):
        harm()
        assert replica.predict(X) == before
    assert "Still serving" in caplog.text
    run(fraud_model(), payments(70), checkpoint=tmp_path / "elsewhere")
    shutil.move(tmp_path / "elsewhere", checkpoint)
    assert replica.learned == 70
    with pytest.raises(BadEvent, match="has been numeric"):
        replica.predict({"a": "text", "b": 1})
