"""A scoring service over HTTP that learns from late labels and survives a restart.

    python examples/fastapi_service.py                 # a demonstration, which ends by itself
    python examples/fastapi_service.py --port 8000     # keeps serving on 127.0.0.1

Needs fastapi, uvicorn and httpx. It has no authentication, so it listens on loopback only.
"""

import argparse
import asyncio
import logging
import random
import socket
import tempfile
import threading
from contextlib import asynccontextmanager, contextmanager
from datetime import timedelta
from pathlib import Path
from statistics import fmean
from typing import Any

import httpx
import msgspec
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from river import linear_model, preprocessing

from streamsample import RandomUnderSampler
from streamsample.service import BadEvent, CheckpointError, Join, SharedModel

SAVE_EVERY = 10  # seconds: the most that a crash can lose, as HTTP cannot be read again
JOIN = Join(max_age=timedelta(days=30))  # every event gets a label, though some take longer


class Label(msgspec.Struct):
    y: Any


def make_app(checkpoint):
    model = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    shared = SharedModel(RandomUnderSampler(model, {0: 0.5, 1: 0.5}, seed=1), checkpoint, join=JOIN)

    async def keep_saving():
        while True:
            await asyncio.sleep(SAVE_EVERY)
            try:
                await asyncio.to_thread(shared.save)
            except CheckpointError:
                logging.exception("Not saved; the last checkpoint still stands")

    @asynccontextmanager
    async def lifespan(app):
        with shared:  # saves at shutdown
            saver = asyncio.create_task(keep_saving())
            yield
            saver.cancel()

    app = FastAPI(lifespan=lifespan)

    @app.exception_handler(BadEvent)
    @app.exception_handler(msgspec.DecodeError)  # unlike FastAPI's parser, it refuses NaN
    @app.exception_handler(UnicodeDecodeError)
    @app.exception_handler(RecursionError)
    def refuse(request, error):
        return JSONResponse({"detail": str(error)}, 422)

    @app.post("/predict/{id}")
    async def predict(id: str, request: Request):
        features = msgspec.json.decode(await request.body(), type=dict)
        score = await asyncio.to_thread(shared.predict, features, id)
        return score.to_dict()

    @app.post("/label/{id}", status_code=204)
    async def label(id: str, request: Request):
        y = msgspec.json.decode(await request.body(), type=Label).y
        if correction := await asyncio.to_thread(shared.label, id, y):
            logging.info("%s", correction)

    @app.get("/stats")
    def stats():
        return shared.counters

    return app


@contextmanager
def serving(checkpoint):
    """Run the service in a thread, on a free port, and give a client for it."""
    server = uvicorn.Server(uvicorn.Config(make_app(checkpoint), log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=url, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def demonstrate(checkpoint, count=900):
    """One event in ten is a fraud, and known at once. The others are cleared 100 events later."""
    rng = random.Random(0)
    labels, scores = [int(rng.random() < 0.1) for _ in range(count)], []
    for part in (range(count // 2), range(count // 2, count)):  # with a restart between
        with serving(checkpoint) as client:
            for i in part:
                features = {"amount": rng.gauss(50 + 40 * labels[i], 15)}
                scores.append(client.post(f"/predict/{i}", json=features).json())
                if labels[i]:
                    client.post(f"/label/{i}", json={"y": 1})
                if i >= 100 and not labels[i - 100]:
                    client.post(f"/label/{i - 100}", json={"y": 0})
            print("A bad request:", client.post("/predict/x", json={"amount": "twelve"}).json())
            print("The counters:", client.get("/stats").json())
    ready = [score["probabilities"]["1"] for score in scores if score["ready"]]
    print(f"Ready after {count - len(ready)} events, then a mean probability of {fmean(ready):.1%}")
    return scores, labels


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--port", type=int, help="keep serving on this port")
    parser.add_argument("--checkpoint", default="service.checkpoint", help="with --port")
    options = parser.parse_args()
    if options.port is None:
        with tempfile.TemporaryDirectory() as folder:
            demonstrate(Path(folder) / "service.checkpoint")
    else:
        uvicorn.run(make_app(options.checkpoint), host="127.0.0.1", port=options.port)
