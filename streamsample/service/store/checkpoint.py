"""The checkpoint: one SQLite file with the model, the source positions and the join."""

from __future__ import annotations

import functools
import logging
import os
import pickle
import platform
import shutil
import sqlite3
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock

from streamsample.service.errors import CheckpointError
from streamsample.service.store import format_1
from streamsample.service.store.database import Changes, Database, connect, transact, tune
from streamsample.service.store.pickles import PROTOCOL, checked, load_models, with_checksum

log = logging.getLogger("streamsample.service")

FORMAT = 2
APPLICATION_ID = int.from_bytes(b"SSMP")
PART_SIZE = 1 << 26  # SQLite takes no value of over 1 GB, and a model may be larger

FilePath = str | os.PathLike[str]
State = dict[str, Any]
"""Built-in values only. The models are in it as bytes, from `dump_models`."""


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
        state = read_state(self.path)
        if state["format"] == FORMAT:
            self._connect()
        return state

    def save(self, state: State, changes: Changes) -> None:
        """Commit the state and the join's changes together."""
        if not self.is_open:
            raise CheckpointError(f"{self.path} has been closed")

        def both(connection: sqlite3.Connection) -> None:
            changes(connection)
            _write_state(connection, state)

        self.write(both)

    def _write(self, changes: Changes) -> None:
        if self._writer is None:
            self._create(changes)
            self._connect()
            return
        with self._writing():
            transact(self._writer, changes)
            # The commit is safe in SQLite's log. This moves it on, so that one file holds it all.
            try:
                self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            except sqlite3.OperationalError as error:
                log.warning("The last save stays in %s-wal for now: %s", self.path, error)

    def _create(self, changes: Changes) -> None:
        """Build the file beside its place, so that a format 1 file stays until it is whole."""
        draft = Path(f"{self.path}.tmp")
        try:
            draft.write_bytes(b"")
            with suppress(FileNotFoundError):
                shutil.copymode(self.path, draft)
            with closing(tune(connect(str(draft)))) as connection:
                connection.executescript(
                    "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
                    f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}"
                )
                transact(connection, changes)
                connection.execute("PRAGMA journal_mode = WAL")  # so that readers never wait
            _sync(draft)
            for suffix in ("-wal", "-shm"):  # the log of a checkpoint that has been deleted
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)
            draft.replace(self.path)
            if os.name == "posix":  # Windows cannot open a folder
                _sync(self.path.parent)
        finally:
            draft.unlink(missing_ok=True)

    def _connect(self) -> None:
        """Two connections, so that events can be looked up while a save waits for the disk."""
        self._writer = connect(self.name)
        self._writer.execute("PRAGMA synchronous = FULL")
        self._read_through(tune(connect(self.name)))

    def close(self) -> None:
        super().close()
        if self._writer:
            self._writer.close()
        self._lock.release()


def read_state(path: FilePath) -> State:
    """The state of the last save, in either format. It changes nothing, and needs no lock."""
    try:
        try:
            state = _read_database(Path(path).resolve(strict=True))
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
                raise
            # In this order, as closing a database's file would drop this process's locks on it.
            state = format_1.read(path)
    except (OSError, sqlite3.OperationalError) as error:
        raise CheckpointError(f"cannot read {path}: {error}") from error
    except (ValueError, sqlite3.DatabaseError) as error:
        raise _refusal(path, f"is damaged or cut short: {error}") from error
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
        return load_models(state["models"])
    except Exception as error:
        raise CheckpointError(
            f"{path} holds a model that does not load: {error!r}. It was written with "
            f"{state['versions']}. It is untouched; replace_model can put in another."
        ) from error


def _read_database(path: Path) -> State | None:
    # With no log, no writer has it open. SQLite then needs no right to write to the folder.
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    with closing(connect(f"{path.as_uri()}?{mode}", uri=True)) as connection:
        connection.execute("BEGIN")
        [(application,)] = connection.execute("PRAGMA application_id")
        [(number,)] = connection.execute("PRAGMA user_version")
        if application != APPLICATION_ID:
            return None
        if number != FORMAT:
            return {"format": number}
        [(page_size,)] = connection.execute("PRAGMA page_size")
        if mode == "immutable=1" and path.stat().st_size % page_size:
            raise ValueError("it ends in the middle of a page")
        parts = connection.execute("SELECT data FROM state ORDER BY part")
        stored = b"".join(data for (data,) in parts)
    return {**pickle.loads(checked(stored)), "format": number}


def _write_state(connection: sqlite3.Connection, state: State) -> None:
    packed = memoryview(with_checksum(pickle.dumps({**state, "versions": _versions()}, PROTOCOL)))
    parts = (packed[start : start + PART_SIZE] for start in range(0, len(packed), PART_SIZE))
    connection.execute("CREATE TABLE IF NOT EXISTS state (part INTEGER PRIMARY KEY, data BLOB)")
    connection.execute("DELETE FROM state")
    connection.executemany("INSERT INTO state VALUES (?, ?)", enumerate(parts))


def _refusal(path: FilePath, problem: str) -> CheckpointError:
    return CheckpointError(f"{path} {problem}. It is untouched; move it away to start afresh.")


@functools.cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("streamsample", "river", "numpy")}
    return {**libraries, "python": platform.python_version()}


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
