from collections import Counter

import pytest
from hypothesis import settings

from tests.estimators import Gated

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


def pytest_generate_tests(metafunc):
    if "round_" in metafunc.fixturenames:
        metafunc.parametrize("round_", range(metafunc.config.getoption("--kafka-cluster") or 1))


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
    Gated.gate.set()
    yield Gated.gate
    Gated.gate.set()
    Gated.is_broken.clear()
