import gc
import os
from collections import Counter

import pytest
from hypothesis import settings

# Threads of BLAS and OpenMP spin while they wait for a core that another worker has, which makes a
# small fit many times slower. This must come before numpy is imported. See also `two_threads`.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("repeatable", derandomize=True, deadline=None, max_examples=50)
settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption(
        "--apache-kafka",
        action="store_true",
        help="run only the tests that use a broker, against a throw-away Apache Kafka",
    )
    parser.addoption(
        "--kafka-cluster",
        type=int,
        metavar="ROUNDS",
        help="run only the tests that harm a throw-away cluster of three, so many times over",
    )


def pytest_configure(config):
    # Hypothesis cannot see who holds its own generator once `pytest_collection` has frozen that.
    config.addinivalue_line("filterwarnings", "ignore:It looks like `register_random` was passed")


def pytest_generate_tests(metafunc):
    if "round_" in metafunc.fixturenames:
        metafunc.parametrize("round_", range(metafunc.config.getoption("--kafka-cluster") or 1))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported and collected stays to the end, so the garbage collector may skip it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem():
    """Turn `slow_except` into `slow` for each case that it does not name."""
    made = yield
    cases = [case for case in made if hasattr(case, "callspec")] if isinstance(made, list) else []
    if cases and (marker := cases[0].get_closest_marker("slow_except")):
        for text in marker.args:
            if not any(text in case.callspec.id for case in cases):
                raise ValueError(f"{cases[0].originalname} has no case with {text!r} in its id")
        for case in cases:
            if not any(text in case.callspec.id for text in marker.args):
                case.add_marker("slow")
    return made


def pytest_collection_modifyitems(config, items):
    for option, fixture in (("--apache-kafka", "broker"), ("--kafka-cluster", "cluster")):
        if config.getoption(option):
            items[:] = [item for item in items if fixture in getattr(item, "fixturenames", ())]


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.stats.get("passed", ())
    noted = (note for report in reports for note in report.user_properties)
    if faults := Counter(fault for name, fault in noted if name == "survived"):
        terminalreporter.section("faults survived")
        for fault, count in sorted(faults.items()):
            terminalreporter.line(f"{count:5} {fault}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--apache-kafka"):
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped on the real broker: {report.longrepr[-1]}"
    return report


@pytest.fixture
def gate():
    """`Gated`'s, open and with fits that work."""
    from tests.estimators import Gated  # not at the top: xdist's controller needs no scikit-learn

    Gated.gate.set()
    yield Gated.gate
    Gated.gate.set()
    Gated.is_broken.clear()


@pytest.fixture(scope="module")
def two_threads():
    """For tests of our own threads, of which we take as many as BLAS may."""
    import scipy.linalg  # noqa: F401  (it brings a BLAS of its own, which must be loaded to be set)
    from threadpoolctl import threadpool_limits

    with threadpool_limits(2, user_api="blas"):
        yield
