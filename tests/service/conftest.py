import json
import os

import pytest

from tests.apache_kafka import ApacheKafka
from tests.service.brokers import Broker


@pytest.fixture(scope="session")
def apache_kafka(request):
    if not request.config.getoption("--apache-kafka"):
        pytest.skip("needs --apache-kafka")
    with ApacheKafka() as server:
        yield server


@pytest.fixture(scope="session")
def broker(request):
    """STREAMSAMPLE_TEST_KAFKA='{"bootstrap.servers": "..."}' tests against your own cluster."""
    config = json.loads(os.environ.get("STREAMSAMPLE_TEST_KAFKA", "null"))
    if request.config.getoption("--apache-kafka"):
        config = request.getfixturevalue("apache_kafka").config()
    broker = Broker(config)
    yield broker
    broker.close()


@pytest.fixture
def own_mock():
    """Always a mock, for a test that stops it, overfills it or makes it fail."""
    broker = Broker()
    yield broker
    broker.close()


@pytest.fixture
def checkpoint(tmp_path):
    return tmp_path / "model.checkpoint"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "events.jsonl"
