"""A `kill -9` at a chosen moment of a run, which may be in the midst of a checkpoint write."""

import time
from contextlib import contextmanager
from itertools import count

from streamsample.service.store import checkpoint as store
from tests.service.helpers import processes, start


def victim(job, args, events_first, in_a_write, ready):
    """Tell the parent when to kill. The run soon stalls, so it cannot get far ahead of the kill."""
    events, writes = count(1), count()

    def parse(event):
        past = next(events) - events_first
        if past >= 0 and not in_a_write:
            ready.send(None) if past == 0 else time.sleep(0.0001 if past < 150 else 60)
        return event

    def stall():
        ready.send(None)
        time.sleep(60)

    def transact(connection, changes):
        """Stall just before the commit, or after it while it is only in the log."""
        is_last = next(events) >= events_first and next(writes) == 1
        connection.execute("PRAGMA cache_size = 1")  # so that some pages reach the disk early
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            changes(connection)
            if is_last and events_first % 2:
                stall()
        if is_last:
            stall()

    if in_a_write:
        store.transact = transact
    job(*args, parse=parse, checkpoint_every=40)


@contextmanager
def kill_at(job, args, events_first, in_a_write):
    """The block runs once the job has come that far, and the kill follows it."""
    heard, ready = processes.Pipe(duplex=False)
    child = start(victim, job, args, events_first, in_a_write, ready)
    try:
        assert heard.poll(60)
        yield
    finally:
        child.kill()
        child.join()
    assert child.exitcode != 0
