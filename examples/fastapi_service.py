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
from pathlib import Path
from typing import Annotated, Any

import httpx
import uvicorn
from fastapi import Body, FastAPI
from fastapi.responses import JSONResponse
from river import linear_model, preprocessing

from streamsample import RandomUnderSampler
from streamsample.service import BadEvent, CheckpointError, SharedModel

SAVE_EVERY = 10  # seconds: the most that a crash can lose, as HTTP cannot be read again


def make_app(checkpoint):
    model = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    shared = SharedModel(RandomUnderSampler(model, {0: 0.5, 1: 0.5}, seed=1), checkpoint)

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
    def refuse(request, error):
        return JSONResponse({"detail": str(error)}, 422)

    @app.post("/predict/{id}")
    def predict(id: str, features: dict[str, Any]):
        return shared.predict(features, id).to_dict()

    @app.post("/label/{id}", status_code=204)
    def label(id: str, y: Annotated[Any, Body(embed=True)]):
        shared.label(id, y)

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


def demonstrate(checkpoint):
    rng = random.Random(0)
    labels = [int(rng.random() < 0.1) for _ in range(300)]
    with serving(checkpoint) as client:
        for i, y in enumerate(labels):
            client.post(f"/predict/{i}", json={"amount": rng.gauss(50 + 40 * y, 15)})
        print("A bad request:", client.post("/predict/x", json={"amount": "twelve"}).json())
    with serving(checkpoint) as client:  # the events are still waiting for their labels
        for i, y in enumerate(labels):
            client.post(f"/label/{i}", json={"y": y})
        print("After a restart:", client.get("/stats").json())
        print("A score:", client.post("/predict/new", json={"amount": 80}).json())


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
