import pytest
from hypothesis import settings

settings.register_profile("repeatable", derandomize=True, deadline=None, max_examples=50)
settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption(
        "--apache-kafka",
        action="store_true",
        help="run only the tests that use a broker, against a throw-away Apache Kafka",
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("--apache-kafka"):
        items[:] = [item for item in items if "broker" in getattr(item, "fixturenames", ())]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--apache-kafka"):
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped on the real broker: {report.longrepr[-1]}"
    return report
