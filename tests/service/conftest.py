import json
import os

import pytest

from tests.service.brokers import Broker


@pytest.fixture(scope="session")
def broker():
    """STREAMSAMPLE_TEST_KAFKA='{"bootstrap.servers": "..."}' tests against your own cluster."""
    broker = Broker(json.loads(os.environ.get("STREAMSAMPLE_TEST_KAFKA", "null")))
    yield broker
    broker.close()


@pytest.fixture
def own_mock():
    """Always a mock, for a test that stops it or overfills it."""
    broker = Broker()
    yield broker
    broker.close()


@pytest.fixture
def checkpoint(tmp_path):
    return tmp_path / "model.checkpoint"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "events.jsonl"
