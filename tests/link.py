"""A slow link to a real broker, on loopback, which can make the broker turn one batch away."""

import asyncio
import multiprocessing
from contextlib import suppress

ROUND_TRIP = 0.02
PRODUCE = (0).to_bytes(2)
NO_OFFSET = b"\xff" * 8  # follows the error code in the answer for a partition
CORRUPT_MESSAGE, NOT_ENOUGH_REPLICAS = (code.to_bytes(2) + NO_OFFSET for code in (2, 19))


class Link:
    """Runs inside a `with` block. A client with its `config` reaches the node through it."""

    def __init__(self, node):
        processes = multiprocessing.get_context("spawn")
        self.config = {"bootstrap.servers": node.address("LINK"), "log_level": 0}
        self.fails_next_batch = processes.Event()
        self.has_failed_one = processes.Event()
        self._is_up = processes.Event()
        events = self._is_up, self.fails_next_batch, self.has_failed_one
        self._process = processes.Process(target=_serve, args=(node.ports, *events))

    def __enter__(self):
        self._process.start()
        assert self._is_up.wait(60)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()


def _serve(ports, is_up, fails_next_batch, has_failed_one):
    spoilt = set()  # the requests' numbers

    def spoil(request):
        """The broker stores no batch whose checksum is wrong."""
        if request.startswith(PRODUCE) and fails_next_batch.is_set():
            fails_next_batch.clear()
            spoilt.add(request[4:8])
            return request.replace(b'"id"', b'"ID"')
        return request

    def ask_for_a_retry(answer):
        if answer[:4] in spoilt and CORRUPT_MESSAGE in answer:
            has_failed_one.set()
            return answer.replace(CORRUPT_MESSAGE, NOT_ENOUGH_REPLICAS)
        return answer

    async def connect(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", ports["FAR"])
        await asyncio.gather(
            _carry(reader, far_writer, spoil), _carry(far_reader, writer, ask_for_a_retry)
        )

    async def listen():
        server = await asyncio.start_server(connect, "127.0.0.1", ports["LINK"])
        is_up.set()
        await server.serve_forever()

    asyncio.run(listen())


async def _carry(reader, writer, change):
    loop = asyncio.get_running_loop()
    with suppress(ConnectionError, asyncio.IncompleteReadError):
        while True:
            size = await reader.readexactly(4)
            message = change(await reader.readexactly(int.from_bytes(size)))
            loop.call_later(ROUND_TRIP / 2, writer.write, size + message)
    loop.call_later(ROUND_TRIP / 2, writer.close)
