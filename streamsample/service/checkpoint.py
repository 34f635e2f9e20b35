"""One file that holds all of a service's state, and is either whole or refused."""

from __future__ import annotations

import functools
import hashlib
import io
import json
import logging
import os
import pickle
import platform
import re
import shutil
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock

from streamsample.core.state import STORED_CLASSES
from streamsample.service.errors import CheckpointError

log = logging.getLogger(__package__)

FORMAT = 1
MAGIC = b"streamsample checkpoint "
PROTOCOL = 5

FilePath = str | os.PathLike[str]
State = dict[str, Any]
"""Built-in values only. The models are in it as bytes, from `dump_models`."""


class Checkpoint:
    """The right to write a checkpoint file. The system takes it back if the process dies."""

    def __init__(self, path: FilePath) -> None:
        self.path = Path(path).resolve()
        self._lock = filelock.FileLock(f"{self.path}.lock", thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise CheckpointError(f"{self.path} is in use by another writer") from None
        except OSError as error:
            raise CheckpointError(f"cannot lock {self.path}: {error}") from error

    @property
    def is_open(self) -> bool:
        return self._lock.is_locked

    def read(self) -> State | None:
        """The saved state, or None if there is no file yet."""
        return read_state(self.path) if self.path.exists() else None

    def write(self, state: State) -> None:
        """Replace the file in one step, once the new one is on the disk."""
        if not self.is_open:
            raise CheckpointError(f"{self.path} has been closed")
        body = json.dumps(_versions()).encode() + b"\n" + pickle.dumps(state, PROTOCOL)
        draft = Path(f"{self.path}.tmp")
        try:
            with draft.open("wb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(self.path, draft)
                file.writelines([b"%s%d\n%s\n" % (MAGIC, FORMAT, _checksum(body)), body])
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path)
            _sync_folder(self.path.parent)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            raise CheckpointError(f"cannot write {self.path}: {error}") from error

    def close(self) -> None:
        self._lock.release()


def read_state(path: FilePath) -> State:
    """Check a file from end to end, and only then unpickle it."""
    try:
        with open(path, "rb") as file:
            title = re.fullmatch(MAGIC + rb"(\d+)\n", file.readline(64))
            if not title:
                raise _refusal(path, "is not a streamsample checkpoint, or is damaged")
            if (found := int(title[1])) != FORMAT:
                raise _refusal(path, f"has format {found}, so it needs a newer streamsample")
            checksum, body = file.readline(65), file.read()
    except OSError as error:
        raise CheckpointError(f"cannot read {path}: {error}") from error
    if checksum != _checksum(body) + b"\n":
        raise _refusal(path, "is damaged or cut short: its checksum does not match")
    header, _, payload = body.partition(b"\n")
    versions = json.loads(header)
    if versions["river"] != _versions()["river"]:
        log.warning("%s was written with %s, and this is %s", path, versions, _versions())
    try:
        state = pickle.loads(payload)
        return {**state, "models": load_models(state["models"])}
    except Exception as error:
        problem = f"holds a model that does not load: {error!r}. It was written with {versions}"
        raise _refusal(path, problem) from error


def dump_models(models: Any) -> bytes:
    """Pickle, with lasting names in place of the paths of our own classes."""
    buffer = io.BytesIO()
    try:
        _Pickler(buffer, PROTOCOL).dump(models)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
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
        return STORED_CLASSES[name]


def _refusal(path: FilePath, problem: str) -> CheckpointError:
    return CheckpointError(f"{path} {problem}. It is untouched; move it away to start afresh.")


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()


@functools.cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("streamsample", "river", "numpy")}
    return {**libraries, "python": platform.python_version()}


def _sync_folder(folder: Path) -> None:
    """Make the rename itself survive a power cut. Windows cannot open a folder."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
