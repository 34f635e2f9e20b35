"""Objects as bytes: models under lasting names, and a checksum for all that goes to disk."""

from __future__ import annotations

import functools
import io
import pickle
from typing import Any
from zlib import crc32

from streamsample._migrations.names import stored_class
from streamsample._utils.state import STORED_CLASSES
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


def dump_models(models: Any) -> bytes:
    """Pickle, with lasting names in place of the paths of our own classes."""
    buffer = io.BytesIO()
    try:
        _Pickler(buffer, PROTOCOL).dump(models)
    except PICKLE_ERRORS as error:
        raise CheckpointError(f"the model cannot be pickled: {error}") from error
    return buffer.getvalue()


def load_models(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()


class _Pickler(pickle.Pickler):
    @functools.cached_property
    def names(self) -> dict[type, str]:
        return {cls: name for name, cls in STORED_CLASSES.items()}

    def persistent_id(self, obj: Any) -> str | None:
        return self.names.get(obj) if isinstance(obj, type) else None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> type:
        return stored_class(name)
