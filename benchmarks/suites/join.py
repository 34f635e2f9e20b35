"""The join's speed and memory, beside a hand-written one that waits in a dict and pickles it."""

import json
import multiprocessing
import os
import pickle
import resource
import tempfile
import time
from collections import OrderedDict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.measure import print_table
from benchmarks.suites.service import MODELS, as_json, make_events, ours, rivers
from streamsample import service

SAVE_EVERY = 100_000
MOST_BY_HAND = 2_000_000  # waiting; it needs gigabytes, and its saves grow with the square


def write_events(path, first, last, waiting):
    """Random ids. Only frauds get a label, a third of the way through their wait."""
    events = make_events(20_000)
    labels = [event.pop("y") for event in events]
    tails = [message[1:] for message in as_json(events)]

    def id(number):
        return number * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128

    with path.open("ab") as file:
        for number in range(first, last):
            file.write(b'{"id": "%032x", %s\n' % (id(number), tails[number % len(tails)]))
            if (reported := number - waiting // 3) >= 0 and labels[reported % len(labels)]:
                file.write(b'{"id": "%032x", "y": 1}\n' % id(reported))


def by_hand(path, checkpoint, waiting):
    model, room, offset = rivers(MODELS["logistic"]()), OrderedDict(), 0
    if checkpoint.exists():
        model, room, offset = pickle.loads(checkpoint.read_bytes())
    with path.open("rb") as file:
        file.seek(offset)
        for count, line in enumerate(file, 1):
            x = json.loads(line)
            if "y" in x:
                room[x["id"]][1] = x["y"]
            else:
                room[x.pop("id")] = [x, 0]
            if len(room) > waiting:
                model.learn_one(*room.popitem(last=False)[1])
            if count % SAVE_EVERY == 0:
                checkpoint.write_bytes(pickle.dumps((model, room, file.tell())))
        checkpoint.write_bytes(pickle.dumps((model, room, file.tell())))


def by_streamsample(path, checkpoint, waiting):
    join = service.Join(waiting, default_label=0)
    result = service.run(ours("logistic"), path, id="id", join=join, checkpoint=checkpoint)
    assert result.counters.waiting >= waiting


def measure(loop, waiting, before, count):
    """Events a second over `count` events that follow `before` others, peak MB, MB on disk, and
    seconds for a restart."""
    with tempfile.TemporaryDirectory() as folder:
        path, checkpoint = Path(folder, "events.jsonl"), Path(folder, "model.checkpoint")
        for first, last in ((0, before), (before, before + count)):
            write_events(path, first, last, waiting)
            os.sync()  # or the loop's saves would wait for the input to be written too
            began = time.perf_counter()
            loop(path, checkpoint, waiting)
        speed = count / (time.perf_counter() - began)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
        began = time.perf_counter()
        loop(path, checkpoint, waiting)  # with nothing new to read
        return round(speed, -2), peak, checkpoint.stat().st_size / 1e6, time.perf_counter() - began


def in_a_new_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def rows(cases):
    for waiting, before, count in cases:
        speed, peak, disk, restart = in_a_new_process(by_streamsample, waiting, before, count)
        peer = ["", "", "", ""]
        if waiting <= MOST_BY_HAND:
            their_speed, their_peak, *_ = in_a_new_process(by_hand, waiting, waiting, count // 4)
            peer = [their_speed, their_peak, speed / their_speed, peak / their_peak]
        yield [waiting, speed, peak, disk, restart, *peer]


def run(options):
    cases = [(100_000, 200_000, 1_000_000)]
    if not options.quick:
        cases += [(2_000_000, 4_000_000, 2_000_000), (10_000_000, 10_000_000, 1_000_000)]
    header = ["waiting", "events/s", "peak MB", "disk MB", "restart, s"]
    header += ["by hand, events/s", "its peak MB", "speed ratio", "memory ratio"]
    print_table("A full join, with checkpoints", header, rows(cases))
