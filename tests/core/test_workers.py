"""Copies of one sampler in worker processes, as a data loader makes them for each epoch."""

import multiprocessing
import pickle

import pytest

from streamsample import StreamSampler

LABELS = [int(row % 50 == 0) for row in range(20_000)]  # 400 are rare
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.* may lead to deadlocks")


def common_rows(sampler):
    one_by_one = {row for row, y in sampler.resample(enumerate(LABELS)) if not y}
    at_once = {row for row in sampler.draw_many(LABELS).nonzero()[0].tolist() if not LABELS[row]}
    return one_by_one, at_once


def send_common_rows(sampler, queue):
    queue.put(common_rows(sampler))


def epochs(sampler, start_method, n):
    context = multiprocessing.get_context(start_method)
    queue = context.Queue()
    for _ in range(n):
        worker = context.Process(target=send_common_rows, args=(sampler, queue))
        worker.start()
        yield queue.get(timeout=60)
        worker.join()


@pytest.mark.slow
@pytest.mark.parametrize("is_used", [False, True])
@pytest.mark.parametrize(("start_method", "n"), [("fork", 10), ("forkserver", 2), ("spawn", 2)])
def test_without_a_seed_each_worker_keeps_other_rows(start_method, n, is_used):
    sampler = StreamSampler()
    if is_used:
        common_rows(sampler)
    for kept in zip(*epochs(sampler, start_method, n), strict=True):
        assert len(set.union(*kept)) > 0.85 * 400 * n


def test_with_a_seed_each_worker_keeps_the_rows_that_the_parent_would():
    sampler = StreamSampler(seed=1)
    assert list(epochs(sampler, "fork", 2)) == [common_rows(sampler)] * 2


def test_outside_a_worker_an_unseeded_sampler_resumes_identically_from_a_pickle():
    sampler = StreamSampler()
    assert common_rows(pickle.loads(pickle.dumps(sampler))) == common_rows(sampler)
