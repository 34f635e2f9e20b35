"""Any number of HTTP workers that score, and one learner behind Kafka.

    python examples/fastapi_workers.py      # a demonstration on a mock cluster; it ends by itself

With a cluster and two topics of your own, start the learner first:

    export KAFKA=localhost:9092 EVENTS=events LABELS=labels CHECKPOINT=fraud.checkpoint
    python examples/fastapi_workers.py --learn --metrics-port 9100
    uvicorn --app-dir examples --factory fastapi_workers:make_app --workers 4

Needs the extras kafka and prometheus, and fastapi, uvicorn and httpx. It has no authentication, so
it listens on loopback only.
"""

import argparse
import asyncio
import os
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from statistics import fmean
from typing import Literal

import httpx
import msgspec
import prometheus_client
from confluent_kafka import KafkaException, Producer
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from river import linear_model, preprocessing

from streamsample import FocusedUnderSampler, Thresholded
from streamsample.service import (
    BadEvent,
    Join,
    Kafka,
    PrometheusCollector,
    Replica,
    SharedModel,
    run,
)

ALERT_RATE = 0.1


def open_learner(checkpoint):
    model = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    model = Thresholded(FocusedUnderSampler(model, {0: 0.5, 1: 0.5}, seed=1), alert_rate=ALERT_RATE)
    learner = SharedModel(model, checkpoint, join=Join(max_age=timedelta(days=30)))
    learner.save()  # so that the workers have a checkpoint from the start
    return learner


def learn(learner, settings, **options):
    config = {"bootstrap.servers": settings["KAFKA"], "group.id": "fraud-learner"}
    source = Kafka([settings["EVENTS"], settings["LABELS"]], config, key_field="id")
    # It scores each event too, which keeps its threshold and its quality figures up to date.
    run(learner, source, id="id", scores=lambda score: None, **options)


class Label(msgspec.Struct):
    y: Literal[0, 1]


def make_app():
    """One worker."""
    replica = Replica(os.environ["CHECKPOINT"])
    config = {"bootstrap.servers": os.environ["KAFKA"], "message.timeout.ms": 10_000}
    producer = Producer({**config, "linger.ms": 0})

    async def keep_polling():
        while True:
            await asyncio.to_thread(producer.poll, 0.1)

    @asynccontextmanager
    async def lifespan(app):
        poller = asyncio.create_task(keep_polling())
        yield
        poller.cancel()

    async def send(topic, id, value):
        """Return once Kafka has the message, so that no answered request is lost."""
        delivery = Future()
        producer.produce(topic, value, id, on_delivery=lambda error, _: delivery.set_result(error))
        if error := await asyncio.shield(asyncio.wrap_future(delivery)):
            raise HTTPException(503, error.str())

    app = FastAPI(lifespan=lifespan)

    @app.exception_handler(BadEvent)
    @app.exception_handler(KafkaException)  # the message is too large
    @app.exception_handler(msgspec.DecodeError)
    @app.exception_handler(UnicodeDecodeError)
    @app.exception_handler(RecursionError)
    def refuse(request, error):
        return JSONResponse({"detail": str(error)}, 422)

    @app.post("/predict/{id}")
    async def predict(id: str, request: Request):
        features = msgspec.json.decode(await request.body(), type=dict)
        if "y" in features or "id" in features:  # or a caller could label its own event
            raise BadEvent("'y' and 'id' are not features")
        score = await asyncio.to_thread(replica.predict, features, id)
        await send(os.environ["EVENTS"], id, await request.body())
        return score.to_dict()

    @app.post("/label/{id}", status_code=204)
    async def label(id: str, request: Request):
        label = msgspec.json.decode(await request.body(), type=Label)
        await send(os.environ["LABELS"], id, msgspec.json.encode(label))

    @app.get("/worker")
    def worker():
        return {"process": os.getpid(), "learned": replica.learned}

    return app


# The rest is the demonstration.


@contextmanager
def serving(settings):
    """Run the learner in a thread, and two workers. Gives the learner, and a client for each."""
    with ExitStack() as stack:
        learner = stack.enter_context(open_learner(settings["CHECKPOINT"]))
        stop = threading.Event()
        pool = stack.enter_context(ThreadPoolExecutor())
        job = pool.submit(learn, learner, settings, stop=stop, checkpoint_every=100)
        stack.callback(job.result)
        stack.callback(stop.set)

        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [sys.executable, "-m", "uvicorn", "--factory", "fastapi_workers:make_app"]
        command += ["--app-dir", Path(__file__).parent, f"--port={port}", "--workers=2"]
        command += ["--log-level=warning", "--timeout-keep-alive=600"]
        server = stack.enter_context(subprocess.Popen(command, env=os.environ | settings))
        stack.callback(server.terminate)

        clients, deadline = {}, time.monotonic() + 60
        while len(clients) < 2:  # a connection stays with the worker that took it
            if time.monotonic() > deadline:
                raise TimeoutError("the workers did not start")
            client = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)
            stack.callback(client.close)
            with suppress(httpx.TransportError):
                clients.setdefault(client.get("/worker").json()["process"], client)
            time.sleep(0.05)
        yield learner, list(clients.values())


def payments(numbers):
    """One in ten is a fraud."""
    rng = random.Random(numbers[0])
    for i in numbers:
        y = int(rng.random() < 0.1)
        yield i, {"amount": rng.gauss(50 + 40 * y, 15)}, y


def send_traffic(clients, numbers):
    """Each label goes to the other worker than its event."""
    answers = []
    for i, features, y in payments(numbers):
        answers.append((clients[i % 2].post(f"/predict/{i}", json=features).json(), y))
        clients[1 - i % 2].post(f"/label/{i}", json={"y": y})
    return answers


def demonstrate(folder):
    cluster = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    for topic in ("events", "labels"):  # the mock creates a topic when it is asked about it
        [broker] = cluster.list_topics(topic, timeout=10).brokers.values()
    settings = {
        "KAFKA": f"{broker.host}:{broker.port}",
        "EVENTS": "events",
        "LABELS": "labels",
        "CHECKPOINT": str(Path(folder, "fraud.checkpoint")),
    }
    with serving(settings) as (_, clients):
        for first in (0, 300):
            answers = send_traffic(clients, range(first, first + 300))
            alerts = [y for score, y in answers if score["decision"]]
            ready = fmean(score["ready"] for score, _ in answers)
            print(f"{ready:.0%} ready; {sum(alerts)} of {len(alerts)} alerts were frauds")
            time.sleep(1)  # a worker looks for a newer checkpoint once a second
            print([client.get("/worker").json() for client in clients])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--learn", action="store_true", help="be the learner")
    parser.add_argument("--metrics-port", type=int, help="serve the learner's metrics here")
    options = parser.parse_args()
    if options.learn:
        with open_learner(os.environ["CHECKPOINT"]) as learner:
            if options.metrics_port:
                prometheus_client.REGISTRY.register(PrometheusCollector(learner))
                prometheus_client.start_http_server(options.metrics_port, "127.0.0.1")
            learn(learner, os.environ)
    else:
        with tempfile.TemporaryDirectory() as folder:
            demonstrate(folder)
