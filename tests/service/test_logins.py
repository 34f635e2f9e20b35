"""TLS and logins, on a real broker. These run with `pytest --apache-kafka`."""

import json
import time
from base64 import urlsafe_b64encode

import pytest
from confluent_kafka import KafkaError

from streamsample.service import DeliveryError, Kafka, SourceError, run
from streamsample.service.io.kafka.client import is_shut_out
from tests.service.brokers import group, numbered
from tests.service.helpers import Recorder


def unsigned_token(_):
    now = time.time()
    parts = [{"alg": "none"}, {"sub": "learner", "iat": now - 5, "exp": now + 600}]
    encoded = (urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in parts)
    return (b".".join(encoded) + b".").decode(), now + 600


def config_for(case, kafka):
    scram, mutual = kafka.config("LOGIN"), kafka.config("MUTUAL")
    no_user = {name: value for name, value in scram.items() if not name.startswith("sasl")}
    return {
        "SCRAM": scram,
        "mutual TLS": mutual,
        "OAuth": no_user | {"sasl.mechanism": "OAUTHBEARER", "oauth_cb": unsigned_token},
        "a wrong password": scram | {"sasl.password": "wrong"},
        "a login where none is wanted": scram
        | kafka.config()
        | {"security.protocol": "SASL_PLAINTEXT"},
        "a wrong CA": scram | {"ssl.ca.location": f"{kafka.path}/stranger.crt"},
        "no certificate": {k: v for k, v in mutual.items() if k not in kafka.certificate("client")},
        "an untrusted certificate": mutual | kafka.certificate("stranger"),
    }[case]


@pytest.mark.parametrize("case", ["SCRAM", "mutual TLS", "OAuth"])
def test_a_source_and_a_sink_get_in(case, broker, apache_kafka, checkpoint):
    config, settings = config_for(case, apache_kafka), group()
    events, scores = broker.topic(), broker.topic()
    broker.send(events, numbered(range(20)))
    source = Kafka(events, config | settings, follow=False, timeout=15)
    run(Recorder(), source, scores=Kafka(scores, config, timeout=15), checkpoint=checkpoint)
    assert len(broker.read(scores)) == broker.committed(events, settings) == 20


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("a wrong password", "invalid credentials"),
        ("a login where none is wanted", "SASL"),
        ("a wrong CA", "ssl.ca.location"),
        ("no certificate", "needs a client certificate"),
        ("an untrusted certificate", "needs a client certificate"),
    ],
)
def test_a_refused_connection_is_named_and_not_retried(case, cause, broker, apache_kafka):
    topic = Kafka(broker.topic(), config_for(case, apache_kafka), timeout=15)
    at_once = rf"^cannot [a-z ]+ '[^']*': .*{cause}"  # and not "', after 15 s: "
    with pytest.raises(SourceError, match=at_once):
        run(Recorder(), topic)
    with pytest.raises(DeliveryError, match=at_once):
        run(Recorder(), numbered(range(3)), scores=topic)


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("_AUTHENTICATION", "SaslAuthenticateRequest failed: Local: Broker transport failure"),
        ("_SSL", "SSL handshake failed: error:0A000126:SSL routines::unexpected eof while reading"),
    ],
)
def test_a_broker_that_dies_during_a_login_has_not_refused_it(code, text):
    assert not is_shut_out(KafkaError(getattr(KafkaError, code), text))
