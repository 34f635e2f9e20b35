"""The checkpoint: one SQLite file with the model, the source positions and the join."""

import functools
import hashlib
import io
import json
import logging
import os
import pickle
import platform
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from zlib import crc32

import filelock

from streamsample._migrations.names import stored_class
from streamsample._utils.disk import sync
from streamsample.service.errors import CheckpointError
from streamsample.service.store.database import (
    Changes,
    Database,
    checked,
    computed_digest,
    connect,
    kept_digest,
    prepare,
    transact,
    tune,
)

log = logging.getLogger("streamsample.service")

FORMAT = 3
PROTOCOL = 5
PICKLE_ERRORS = (pickle.PicklingError, AttributeError, TypeError)
FORMAT_1_TITLE = b"streamsample checkpoint 1\n"
APPLICATION_ID = int.from_bytes(b"SSMP")
PART_SIZE = 1 << 22  # SQLite copies each value, and takes none of over 1 GB
LOG_FILES = ("-wal", "-shm")  # what SQLite adds to the name
BUSY_MS = 5_000  # to wait for a lock, as by default
READERS_MS = 20  # to wait for readers, enough for the look-up of an id in another thread

FilePath = str | os.PathLike[str]
State = dict[str, Any]
"""Built-in values only. The models are in it as bytes, from `dumps`."""


class Checkpoint(Database):
    """The right to write a checkpoint. The system takes it back if the process dies.

    SQLite's own lock lasts for one transaction, so it would not keep a second writer out.
    """

    is_bound_to_process = True

    def __init__(self, path: FilePath) -> None:
        super().__init__()
        self.path = Path(path).resolve()
        self.name = str(self.path)
        self._writer: sqlite3.Connection | None = None
        self._saves_in_log = 0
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

    def read(self) -> State:
        """The saved state, which is empty if there is no file yet."""
        if not self.path.exists():
            return {}
        if path := next(filter(_is_read_only, _log_files(self.path)), None):
            raise CheckpointError(
                f"this user may not write to {path}. Another user who opens the checkpoint, as for "
                "a backup, leaves its -wal and -shm files behind; give both to this user"
            )
        state = read_state(self.path)
        if state["format"] > 1:
            if _is_read_only(self.path):
                raise CheckpointError(f"this user may not write to {self.path}")
            with _explained(self.path):
                # The proof comes first, as a connection that can write moves the log into the file.
                self._connect(_proven_digest(self.path, state))
        return state

    def save(self, state: State, changes: Changes) -> None:
        """Commit the state and the join's changes together."""
        if not self.is_open:
            raise CheckpointError(f"{self.path} has been closed")

        def both(connection: sqlite3.Connection) -> None:
            changes(connection)
            _write_state(connection, state | {"digest": kept_digest(connection)})

        self.write(both)

    def _write(self, changes: Changes) -> None:
        if self._writer is None:
            self._connect(self._create(changes))
            return
        with self._writing():
            transact(self._writer, changes)
            self._empty_log(self._writer)

    def _empty_log(self, writer: sqlite3.Connection) -> None:
        """The commit is safe in SQLite's log. This moves it on, so that one file holds it all."""
        writer.execute(f"PRAGMA busy_timeout = {READERS_MS}")
        try:
            [(is_held_up, _, _)] = writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            self._saves_in_log = self._saves_in_log + 1 if is_held_up else 0
            if self._saves_in_log == 2:  # once is usual, with a `Replica` or a backup
                log.warning("%s-wal grows for as long as another process is reading", self.path)
        except sqlite3.OperationalError as error:
            log.warning("The last save stays in %s-wal for now: %s", self.path, error)
        finally:
            writer.execute(f"PRAGMA busy_timeout = {BUSY_MS}")

    def _create(self, changes: Changes) -> int:
        """Build the file beside its place, so that a format 1 file stays until it is whole.

        Returns the digest of its tables.
        """
        draft = Path(f"{self.path}.tmp")
        try:
            draft.write_bytes(b"")
            with suppress(FileNotFoundError):
                shutil.copymode(self.path, draft)
            with closing(tune(connect(str(draft)))) as connection:
                connection.executescript(
                    "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
                    f"PRAGMA application_id = {APPLICATION_ID}"
                )
                prepare(connection, digest=0)
                transact(connection, changes)
                digest = kept_digest(connection)
                connection.execute("PRAGMA journal_mode = WAL")  # so that readers never wait
            _sync(draft)
            for path in _log_files(self.path):  # of a checkpoint that has been deleted
                path.unlink(missing_ok=True)
            draft.replace(self.path)
            if os.name == "posix":  # Windows cannot open a folder
                _sync(self.path.parent)
        finally:
            draft.unlink(missing_ok=True)
        return digest

    def _connect(self, digest: int) -> None:
        """Two connections, so that events can be looked up while a save waits for the disk."""
        self._writer = connect(self.name)
        self._writer.executescript(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"  # the second is for macOS
            "PRAGMA journal_mode = WAL;"  # which a backup does not keep
            "PRAGMA secure_delete = FAST;"  # some builds would write zeros over each old model
            "PRAGMA temp_store = MEMORY"  # for the digest
        )
        prepare(self._writer, digest)
        self._read_through(tune(connect(self.name)))

    def close(self) -> None:
        super().close()
        if self._writer:
            self._writer.close()
        self._lock.release()


def read_state(path: FilePath) -> State:
    """The state of the last save, in any format. It changes nothing, and needs no lock."""
    with _explained(path):
        try:
            state = _read_database(Path(path).resolve(strict=True))
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
                raise
            # In this order, as closing a database's file would drop this process's locks on it.
            state = _read_format_1(path)
    if state is None:
        raise _refusal(path, "is not a streamsample checkpoint, or is damaged")
    if state["format"] > FORMAT:
        raise _refusal(path, f"has format {state['format']}, so it needs a newer streamsample")
    return state


def read_models(path: FilePath, state: State) -> Any:
    """The model in a state, and the calibration around it."""
    if state["versions"]["river"] != _versions()["river"]:
        log.warning("%s was written with %s, and this is %s", path, state["versions"], _versions())
    try:
        return _load_models(state["models"])
    except Exception as error:
        raise CheckpointError(
            f"{path} holds a model that does not load: {error!r}. It was written with "
            f"{state['versions']}. It is untouched; replace_model can put in another."
        ) from error


@contextmanager
def _reading(path: Path) -> Iterator[sqlite3.Connection]:
    """One transaction that changes nothing, not even when it is the last to close."""
    # With no log, no writer has it open. SQLite then needs no right to write to the folder.
    mode = "mode=ro" if _has_log(path) else "immutable=1"
    with closing(connect(f"{path.as_uri()}?{mode}", uri=True)) as connection:
        connection.execute("BEGIN")
        yield connection


def _read_database(path: Path) -> State | None:
    with _reading(path) as connection:
        [(application,)] = connection.execute("PRAGMA application_id")
        [(number,)] = connection.execute("PRAGMA user_version")
        if application != APPLICATION_ID:
            return None
        if number > FORMAT:
            return {"format": number}
        [(page_size,)] = connection.execute("PRAGMA page_size")
        if not _has_log(path) and path.stat().st_size % page_size:
            raise ValueError("it ends in the middle of a page")
        parts = connection.execute("SELECT data FROM state ORDER BY part")
        stored = b"".join(data for (data,) in parts)
    return {**pickle.loads(checked(stored)), "format": number}


def _read_format_1(path: FilePath) -> State | None:
    """A title, a SHA-256, the versions as JSON, and a pickle. None if the file is not that."""
    with open(path, "rb") as file:
        if file.readline(len(FORMAT_1_TITLE)) != FORMAT_1_TITLE:
            return None
        checksum = file.readline(65)
        body = file.read()
    if checksum != hashlib.sha256(body).hexdigest().encode() + b"\n":
        raise ValueError("its checksum does not match")
    versions, _, state = body.partition(b"\n")
    return {**pickle.loads(state), "versions": json.loads(versions), "format": 1}


def _proven_digest(path: Path, state: State) -> int:
    """The digest of the tables, if they are whole and of the same save as the state."""
    with _reading(path) as connection:
        [(verdict,)] = connection.execute("PRAGMA quick_check(1)")
        if verdict != "ok":
            raise ValueError(" ".join(verdict.split()))
        digest = computed_digest(connection)
    if digest != state.get("digest", digest):  # older files have none
        raise ValueError("its tables and its state are not of the same save")
    return digest


def _write_state(connection: sqlite3.Connection, state: State) -> None:
    parts = _in_parts(state | {"versions": _versions()}, PART_SIZE)
    connection.execute(f"PRAGMA user_version = {FORMAT}")
    connection.execute("CREATE TABLE IF NOT EXISTS state (part INTEGER PRIMARY KEY, data BLOB)")
    connection.execute("DELETE FROM state")
    connection.executemany("INSERT INTO state VALUES (?, ?)", enumerate(parts))


def _log_files(path: FilePath) -> list[Path]:
    return [Path(f"{path}{suffix}") for suffix in LOG_FILES]


def _is_read_only(path: Path) -> bool:
    """False for a log that a backup makes or deletes meanwhile."""
    return path.exists() and not os.access(path, os.W_OK) and path.exists()


def _has_log(path: FilePath) -> bool:
    return Path(f"{path}-wal").exists()


@contextmanager
def _explained(path: FilePath) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        raise CheckpointError(f"cannot read {path}: {error}") from error
    except (ValueError, sqlite3.DatabaseError) as error:
        raise CheckpointError(
            f"{path} is damaged or cut short: {error}. It is untouched. If it is a backup that was "
            "put back, delete the -wal and -shm files beside it. If it was moved after a crash, "
            "bring its -wal file along. Or restore a backup, or move it away to start afresh."
        ) from error


def _refusal(path: FilePath, problem: str) -> CheckpointError:
    return CheckpointError(f"{path} {problem}. It is untouched; move it away to start afresh.")


@functools.cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("streamsample", "river", "numpy", "scikit-learn")}
    return {**libraries, "python": platform.python_version()}


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def _in_parts(value: Any, size: int) -> Iterator[bytes | memoryview]:
    """The pickle of a value behind its CRC-32, without a copy of any large bytes in it."""
    pieces: list[bytes] = []
    pickle.dump(value, SimpleNamespace(write=pieces.append), PROTOCOL)
    checksum = 0
    for piece in pieces:
        checksum = crc32(piece, checksum)
    yield checksum.to_bytes(4)
    for piece in pieces:
        yield from (memoryview(piece)[start : start + size] for start in range(0, len(piece), size))


def dumps(value: Any, what: str = "the model") -> bytes:
    try:
        return pickle.dumps(value, PROTOCOL)
    except PICKLE_ERRORS as error:
        raise CheckpointError(f"{what} cannot be pickled: {error}") from error


def _load_models(data: bytes) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> type:  # how formats 1 and 2 have the lasting names
            return stored_class(name)

    return Unpickler(io.BytesIO(data)).load()
