"""The loop's memory over a long stream with late labels and checkpoints."""

import tempfile
from itertools import cycle, islice
from pathlib import Path

import psutil

from benchmarks.measure import print_table
from benchmarks.suites.service import as_json, make_events, ours
from streamsample import service

DELAY = 5_000


def run(options):
    n, rows = 500_000 if options.quick else 10_000_000, []
    events = make_events(20_000)
    labels = [event.pop("y") for event in events]
    tails = [message[1:] for message in as_json(events)]

    def messages():
        """Only frauds get a label. Every other event waits until it is given the default."""
        for i, tail in enumerate(islice(cycle(tails), n), 1):
            yield b'{"id": %d, %s' % (i, tail)
            if i > DELAY and labels[(i - DELAY - 1) % len(labels)]:
                yield b'{"id": %d, "y": 1}' % (i - DELAY)
            if i % (n // 10) == 0:
                size = checkpoint.stat().st_size if checkpoint.exists() else 0
                rss = psutil.Process().memory_info().rss
                rows.append([i, shared.counters.waiting, rss / 1e6, size / 1e6])

    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder) / "model.checkpoint"
        join = service.Join(default_label=0)
        with service.SharedModel(ours("logistic"), checkpoint, join=join) as shared:
            service.run(shared, messages(), id="id")
    header = ["events", "waiting", "resident MB", "checkpoint MB"]
    print_table("Memory with the default join and checkpoints", header, rows)
