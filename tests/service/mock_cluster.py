"""librdkafka's mock cluster through its C interface (rdkafka_mock.h), which can inject errors."""

import ctypes
from ctypes import c_char_p, c_int, c_int16, c_size_t, c_void_p

from confluent_kafka import KafkaError, cimpl

REQUESTS = {
    "Produce": 0,
    "Fetch": 1,
    "ListOffsets": 2,
    "OffsetCommit": 8,
    "OffsetFetch": 9,
    "FindCoordinator": 10,
    "JoinGroup": 11,
    "InitProducerId": 22,
}

_library = ctypes.CDLL(cimpl.__file__)


def _call(name, *arguments, returns=c_void_p):
    function = getattr(_library, f"rd_kafka_{name}")
    function.restype = returns
    result = function(*arguments)
    return c_void_p(result) if returns is c_void_p else result


class MockCluster:
    def __init__(self):
        config = _call("conf_new")
        _call("conf_set", config, b"log_level", b"0", None, c_size_t(0))
        self._client = _call("new", c_int(0), config, None, c_size_t(0))
        self._cluster = _call("mock_cluster_new", self._client, c_int(1))
        self.address = _call("mock_cluster_bootstraps", self._cluster, returns=c_char_p).decode()

    def fail(self, request, error, times=1):
        """Answer the next requests of a kind with an error.

        Unlike a broker, the mock takes batches out of order. So with several in flight, any that
        fails is lost, and not only a partition's first. `tests.link` fails one on a real broker.
        """
        errors = (c_int * times)(*[getattr(KafkaError, error)] * times)
        key = c_int16(REQUESTS[request])
        _call("mock_push_request_errors_array", self._cluster, key, c_size_t(times), errors)

    def recover(self, request):
        _call("mock_clear_request_errors", self._cluster, c_int16(REQUESTS[request]))

    def switch(self, on):
        """Drop all connections and refuse new ones, or take them again."""
        _call("mock_broker_set_up" if on else "mock_broker_set_down", self._cluster, c_int(1))

    def delay(self, milliseconds):
        """Hold each answer back."""
        _call("mock_broker_set_rtt", self._cluster, c_int(1), c_int(milliseconds))

    def close(self):
        if self._cluster:
            _call("mock_cluster_destroy", self._cluster)
            _call("destroy", self._client)
            self._cluster = None
