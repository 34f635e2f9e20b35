import os
import runpy
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

import pytest

from examples import fastapi_service, fastapi_workers, kafka_fraud
from tests.service.helpers import wait_until


def mean_probability(scores):
    return fmean(score["probabilities"]["1"] for score in scores)


@pytest.mark.slow
def test_the_kafka_example_publishes_true_probabilities_in_every_week():
    by_week = runpy.run_path(kafka_fraud.__file__, run_name="__main__")["by_week"]
    assert sorted(s["id"] for scores in by_week.values() for s in scores) == list(range(60_000))
    for scores in by_week.values():
        assert 1 / 1.5 < mean_probability(scores) / kafka_fraud.FRAUD_RATE < 1.5
        assert 0.02 < fmean(score["decision"] for score in scores) < 0.2
        assert all(score["ready"] for score in scores)


@pytest.mark.slow
def test_the_http_example_is_silent_while_cold_and_then_true(checkpoint):
    scores, labels = fastapi_service.demonstrate(checkpoint)
    assert {(score["ready"], score["decision"]) for score in scores[:100]} == {(False, None)}
    for stretch in (slice(300, 600), slice(600, 900)):
        assert 1 / 1.5 < mean_probability(scores[stretch]) / fmean(labels[stretch]) < 1.5


def test_the_http_example_serves_threads_refuses_bad_requests_and_survives_a_restart(checkpoint):
    with fastapi_service.serving(checkpoint) as client, ThreadPoolExecutor(4) as pool:
        assert client.base_url.host == "127.0.0.1"
        answers = pool.map(lambda i: client.post(f"/predict/{i}", json={"a": i % 2}), range(40))
        assert [answer.json()["id"] for answer in answers] == [str(i) for i in range(40)]
        for i in range(30):
            assert client.post(f"/label/{i}", json={"y": str(i % 2)}).status_code == 204
        bad = [
            client.post("/predict/x", json={"a": "text"}),
            client.post("/label/30", json={"y": 2}),
        ]
        for body in (b"NaN", b'{"a": NaN}', b"", b"[]", b'{"a": "\xff"}', b'{"y":' * 99_999):
            bad += [client.post(path, content=body) for path in ("/predict/x", "/label/30")]
        assert {answer.status_code for answer in bad} == {422}
        assert "has been numeric" in bad[0].json()["detail"]
        before = client.post("/predict/probe", json={"a": 1}).json()
        assert (before["ready"], before["probabilities"].keys()) == (True, {"0", "1"})

    with fastapi_service.serving(checkpoint) as client:
        assert client.post("/predict/probe", json={"a": 1}).json() == before
        for i in range(25, 40):
            client.post(f"/label/{i}", json={"y": i % 2})
        stats = client.get("/stats").json()
    assert [stats[name] for name in ("learned", "rejected", "waiting", "repeated")] == [40, 2, 1, 6]


@pytest.mark.usefixtures("apache_kafka")
def test_two_workers_pick_up_what_one_learner_has_learned_from_both(broker, checkpoint):
    settings = {
        "KAFKA": broker.config["bootstrap.servers"],
        "EVENTS": broker.topic(),
        "LABELS": broker.topic(),
        "CHECKPOINT": str(checkpoint),
    }
    later = range(500, 2_500)
    with fastapi_workers.serving(settings) as (learner, clients):

        def workers():
            return [client.get("/worker").json() for client in clients]

        assert len({worker["process"] for worker in workers()} - {os.getpid()}) == 2
        cold = fastapi_workers.send_traffic(clients, range(500))
        assert not cold[0][0]["ready"]
        wait_until(lambda: all(worker["learned"] >= 450 for worker in workers()))
        warm = fastapi_workers.send_traffic(clients, later)
        for body in (b"NaN", b'{"amount": "text"}', b'{"amount": 1, "y": 2}', b"\xff"):
            for path in ("/predict/x", "/label/x"):
                assert clients[0].post(path, content=body).status_code == 422
        wait_until(lambda: learner.counters.learned == later.stop)
    assert (learner.counters.rejected, learner.counters.repeated) == (0, 0)
    alerts = [y for score, y in warm if score["decision"]]
    assert len(alerts) / len(warm) == pytest.approx(fastapi_workers.ALERT_RATE, rel=0.1)
    # The number of alerts depends on timing, and so does the precision that can be had with them.
    ranked = sorted((x["amount"], y) for _, x, y in fastapi_workers.payments(later))
    assert sum(alerts) >= 0.9 * sum(y for _, y in ranked[-len(alerts) :])
    assert 1 / 1.5 < mean_probability(score for score, _ in warm) / fmean(y for _, y in warm) < 1.5
