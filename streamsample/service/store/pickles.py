"""Objects as bytes: models, and a checksum for all that goes to disk."""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from zlib import crc32

from streamsample._migrations.names import stored_class
from streamsample.service.errors import CheckpointError

PROTOCOL = 5
PICKLE_ERRORS = (pickle.PicklingError, AttributeError, TypeError)


def with_checksum(data: bytes) -> bytearray:
    """The data behind its CRC-32. SQLite checks its own structure, but not what it stores."""
    return bytearray(crc32(data).to_bytes(4)) + data


def checked(stored: bytes | bytearray) -> memoryview:
    """The data that `with_checksum` was given, so that damaged bytes are never unpickled."""
    data = memoryview(stored)[4:]
    if crc32(data).to_bytes(4) != stored[:4]:
        raise ValueError("its checksum does not match")
    return data


def in_parts(value: Any, size: int) -> Iterator[bytes | memoryview]:
    """The pickle of a value behind its CRC-32, without a copy of any large bytes in it."""
    pieces: list[bytes] = []
    pickle.dump(value, SimpleNamespace(write=pieces.append), PROTOCOL)
    checksum = 0
    for piece in pieces:
        checksum = crc32(piece, checksum)
    yield checksum.to_bytes(4)
    for piece in pieces:
        yield from (memoryview(piece)[start : start + size] for start in range(0, len(piece), size))


def dump_models(models: Any) -> bytes:
    try:
        return pickle.dumps(models, PROTOCOL)
    except PICKLE_ERRORS as error:
        raise CheckpointError(f"the model cannot be pickled: {error}") from error


def load_models(data: bytes) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> type:  # how formats 1 and 2 have the lasting names
            return stored_class(name)

    return Unpickler(io.BytesIO(data)).load()
