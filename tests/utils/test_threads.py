import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from streamsample._utils.threads import run_jobs, thread_limit

pytestmark = pytest.mark.usefixtures("two_threads")


def test_results_keep_the_order_of_their_jobs_even_when_nested():
    def total(count):
        return sum(run_jobs(abs, range(count), threaded=True))

    assert run_jobs(total, range(40), threaded=True) == [sum(range(count)) for count in range(40)]


def test_an_error_reaches_the_caller_and_later_calls_work():
    with pytest.raises(ZeroDivisionError):
        run_jobs(lambda number: 1 / number, range(-20, 20), threaded=True)
    assert run_jobs(abs, [-1, -2], threaded=True) == [1, 2]


def test_two_jobs_run_at_the_same_time():
    both = threading.Barrier(2, timeout=30)
    with threadpool_limits(2):
        assert sorted(run_jobs(lambda _: both.wait(), range(2), threaded=True)) == [0, 1]


def test_a_limit_of_one_keeps_work_on_the_calling_thread():
    def worker(_):
        threading.Event().wait(0.001)
        return threading.get_ident()

    with threadpool_limits(2), thread_limit(1):
        assert set(run_jobs(worker, range(20), threaded=True)) == {threading.get_ident()}


def test_concurrent_callers_leave_blas_as_it_was():
    before = threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: run_jobs(abs, range(50), threaded=True), range(100)))
    assert threadpool_info() == before
