"""confluent-kafka's own Avro, Protobuf and JSON Schema deserializers, keys and topics."""

import gzip
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import IntegerDeserializer, MessageField, SerializationContext
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    message_factory,
    text_format,
    timestamp_pb2,
    wrappers_pb2,
)

from streamsample import StreamSampler
from streamsample.service import Join, Kafka, SourceError, load, relay, run
from streamsample.service.io.kafka.formats import as_fields
from tests.service.brokers import group, learned, numbered
from tests.service.helpers import HALF, Recorder, fraud_model, wait_until
from tests.service.registry import Registry

PROTO = """
name: "test.proto" syntax: "proto3"
dependency: ["%s", "%s"]
enum_type {name: "Card" value {name: "DEBIT" number: 0} value {name: "CREDIT" number: 1}}
message_type {
  name: "Event"
  field {name: "n" number: 1 type: TYPE_INT64}
  field {name: "y" number: 2 type: TYPE_INT32}
}
message_type {
  name: "Payment"
  field {name: "total_cents" number: 1 type: TYPE_INT64}
  field {name: "card" number: 2 type: TYPE_ENUM type_name: "Card"}
  field {name: "at" number: 3 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp"}
  field {name: "tip" number: 4 type: TYPE_MESSAGE type_name: ".google.protobuf.DoubleValue"}
  field {name: "items" number: 5 type: TYPE_MESSAGE type_name: "Event" label: LABEL_REPEATED}
  field {name: "fees" number: 6 type: TYPE_MESSAGE type_name: "FeesEntry" label: LABEL_REPEATED}
  field {name: "y" number: 7 type: TYPE_BOOL oneof_index: 0 proto3_optional: true}
  oneof_decl {name: "_y"}
  nested_type {
    name: "FeesEntry" options {map_entry: true}
    field {name: "key" number: 1 type: TYPE_STRING}
    field {name: "value" number: 2 type: TYPE_DOUBLE}
  }
}
""" % (timestamp_pb2.DESCRIPTOR.name, wrappers_pb2.DESCRIPTOR.name)  # noqa: UP031

pool = descriptor_pool.Default()
pool.Add(text_format.Parse(PROTO, descriptor_pb2.FileDescriptorProto()))
Event = message_factory.GetMessageClass(pool.FindMessageTypeByName("Event"))
Payment = message_factory.GetMessageClass(pool.FindMessageTypeByName("Payment"))

BROKEN = [b"{}", b"\0\0\0\0\1\xff\xff\xff", b"\0\0\0\x7f\xff\0\xff"]  # the last: no such schema


def avro_schema(**types):
    fields = [{"name": name, "type": type} for name, type in types.items()]
    return json.dumps({"type": "record", "name": "Event", "fields": fields})


def avro(schemas):
    return AvroSerializer(schemas, avro_schema(n="long", y="int")), AvroDeserializer(schemas)


def json_schema(schemas):
    schema = json.dumps({"title": "Event", "type": "object", "required": ["n"]})
    return JSONSerializer(schema, schemas), JSONDeserializer(None, schema_registry_client=schemas)


def protobuf(schemas):
    config = {"use.deprecated.format": False}
    serialize = ProtobufSerializer(Event, schemas, config)
    return lambda event, to: serialize(Event(**event), to), ProtobufDeserializer(Event, config)


@pytest.fixture
def schemas():
    return SchemaRegistryClient.new_client({"url": "mock://schemas"})


def send(broker, topic, serialize, events, **parts):
    values = [serialize(event, SerializationContext(topic, MessageField.VALUE)) for event in events]
    broker.send(topic, values, **parts)
    return values


@pytest.mark.parametrize("format", [avro, json_schema, protobuf])
def test_the_loop_and_the_relay_read_each_format(format, schemas, broker):
    (serialize, deserialize), topic, sink = format(schemas), broker.topic(), broker.topic()
    values = send(broker, topic, serialize, numbered(range(40)))
    broker.send(topic, [*BROKEN, None], key="k")
    letters, source = [], broker.kafka(topic, group(), deserializer=deserialize)
    result = relay(StreamSampler(HALF, method="over"), source, broker.kafka(sink))
    assert (result.seen, result.rejected) == (40, 3)
    assert {message.value() for message in broker.read(sink)} == {*values, None}

    result = run(Recorder(), source, dead_letters=letters.append)
    assert sorted((x["n"], y) for x, y in result.model.examples) == [(n, n % 2) for n in range(40)]
    assert {letter.event for letter in letters} == set(BROKEN)
    assert all("its value does not decode" in letter.reason for letter in letters)


def test_a_schema_id_with_no_deserializer_is_named(schemas, broker, caplog):
    topic = broker.topic()
    send(broker, topic, avro(schemas)[0], numbered(range(3)))
    assert run(Recorder(), broker.kafka(topic)).rejected == 3
    assert "needs a deserializer" in caplog.text


def test_avros_logical_types_serve_as_id_time_and_amount(schemas, broker):
    schema = avro_schema(
        id={"type": "string", "logicalType": "uuid"},
        at={"type": "long", "logicalType": "timestamp-millis"},
        amount={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        y=["null", "boolean"],
    )
    days = [datetime(2024, 1, 1, tzinfo=UTC) + timedelta(n) for n in range(20)]
    events = [{"id": uuid.uuid4(), "at": day, "amount": Decimal("9.95"), "y": None} for day in days]
    topic, scores = broker.topic(), broker.topic()
    send(broker, topic, AvroSerializer(schemas, schema), events)
    source = broker.kafka(topic, deserializer=AvroDeserializer(schemas))
    join = Join(timedelta(days=5), default_label=0)
    result = run(fraud_model(), source, id="id", time="at", join=join, scores=broker.kafka(scores))
    plain = [{"id": n, "at": day.timestamp(), "amount": 9.95} for n, day in enumerate(days)]
    expected = run(fraud_model(), plain, id="id", time="at", join=join, scores=id)
    assert result.counters == expected.counters
    assert result.learned > 10
    assert {json.loads(m.value())["id"] for m in broker.read(scores)} == {
        str(event["id"]) for event in events
    }


def test_protobuf_keeps_its_zeros_and_its_numbers():
    assert as_fields(Payment()) == {"total_cents": 0, "card": "DEBIT", "items": [], "fees": {}}
    parts = {"at": {"seconds": 86_400}, "tip": {}, "items": [{"n": 2}], "fees": {"bank": 0.5}}
    assert as_fields(Payment(total_cents=2**40, card=7, y=False, **parts)) == {
        "total_cents": 2**40,
        "card": "7",
        "at": datetime(1970, 1, 2),
        "tip": 0.0,
        "items": [{"n": 2, "y": 0}],
        "fees": {"bank": 0.5},
        "y": False,
    }


def test_the_id_is_the_key_and_the_label_is_the_topic(schemas, broker):
    payments, chargebacks = broker.topic(), broker.topic()
    serialize = AvroSerializer(schemas, avro_schema(n="long"))
    send(broker, payments, serialize, [{"n": n} for n in range(30)], key=str, timestamp=1)
    broker.send(chargebacks, [{"why": "stolen"}, {}, b""], key=lambda i: str(7 * i), timestamp=2)
    broker.send(chargebacks, [{"why": "stolen"}] * 2, key=lambda i: (None, b"\xff")[i])
    source = broker.kafka(
        [payments, chargebacks],
        deserializer={payments: AvroDeserializer(schemas)},
        key_field="payment",
        topic_field="topic",
    )

    def parse(fields):
        return {**fields, "y": 1} if fields.pop("topic") == chargebacks else fields

    letters, join = [], Join(100, default_label=0)
    options = {"join": join, "dead_letters": letters.append, "parse": parse}
    result = run(Recorder(), source, id="payment", **options)
    assert (result.counters.waiting + result.learned, result.counters.held) == (30, 3)
    assert sorted(letter.reason[:23] for letter in letters) == [
        "its key does not decode",
        "no id in field 'payment",
    ]


def test_any_function_can_read_a_key_or_a_value(broker):
    topic, scores = broker.topic(), []
    broker.send(topic, [gzip.compress(b'{"n": 1}'), b"not gzip"], key=(1 << 20).to_bytes(4))
    source = broker.kafka(
        topic,
        deserializer=lambda value, context: gzip.decompress(value),
        key_field="id",
        key_deserializer=IntegerDeserializer(),
    )
    assert run(Recorder(), source, id="id", scores=scores.append).rejected == 1
    assert [score.id for score in scores] == [1 << 20]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"deserializer": json.loads}, r"function of \(value, context\)"),
        ({"deserializer": "avro"}, r"function of \(value, context\)"),
        ({"deserializer": {"event": print}}, r"names \['event'\]"),
        ({"key_deserializer": IntegerDeserializer()}, "needs a key_field"),
        ({"key_field": True}, "must name a field"),
    ],
)
def test_wrong_formats_are_refused_at_once(options, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        Kafka("events", {"bootstrap.servers": "b"}, **options)


def over_http(registry):
    return AvroDeserializer(SchemaRegistryClient({"url": registry.url, "max.retries": 0}))


@pytest.mark.slow_except("id-503")
@pytest.mark.parametrize("trouble", ["hang up", "slow", 503, 401, 404, 200])
@pytest.mark.parametrize("id", [None, "id"])
def test_a_registry_that_is_down_loses_nothing(id, trouble, schemas, broker, checkpoint):
    topic, letters = broker.topic(), []
    old = AvroSerializer(schemas, avro_schema(id="long", n="long", y="int"))
    new = AvroSerializer(schemas, avro_schema(id="long", n="long", y="int", extra="null"))
    events = [{"id": n, "n": n, "y": n % 2, "extra": None} for n in range(60)]
    options = {"id": id, "checkpoint": checkpoint, "dead_letters": letters.append}
    with Registry(schemas) as registry:
        source = broker.kafka(topic, deserializer=over_http(registry), timeout=0.3)
        send(broker, topic, old, events[:10])
        run(Recorder(), source, **options)
        send(broker, topic, old, events[10:30])
        send(broker, topic, new, events[30:])
        registry.trouble = trouble
        with pytest.raises(SourceError, match="cannot reach the schema registry"):
            run(Recorder(), source, **options)
        assert load(checkpoint).counters.learned <= 30
        registry.trouble = None
        result = run(Recorder(), source, **options)
    assert (learned(result), letters, result.counters.repeated) == (list(range(60)), [], 0)


@pytest.mark.parametrize("schema_id", [2**31 - 1, 2**31, 2**32 - 1])
def test_a_schema_id_that_no_registry_has_is_a_dead_letter(schema_id, schemas, broker):
    topic, letters, junk = broker.topic(), [], b"\0" + schema_id.to_bytes(4) + b"junk"
    broker.send(topic, [junk])
    send(broker, topic, avro(schemas)[0], numbered(range(8)))
    with Registry(schemas) as registry:
        source = broker.kafka(topic, deserializer=over_http(registry), timeout=3)
        assert run(Recorder(), source, dead_letters=letters.append).learned == 8
    assert [letter.event for letter in letters] == [junk]


@pytest.mark.slow
def test_the_relay_waits_for_its_registry(schemas, broker):
    topic, settings, sink = broker.topic(), group(), broker.kafka(broker.topic())
    send(broker, topic, avro(schemas)[0], numbered(range(40)))
    broker.send(topic, BROKEN)
    with Registry(schemas) as registry, ThreadPoolExecutor() as pool:
        registry.trouble = "hang up"
        source = broker.kafka(topic, settings, deserializer=over_http(registry), timeout=0.5)
        with pytest.raises(SourceError, match="schema registry"):
            relay(StreamSampler(HALF), source, sink)
        assert broker.committed(topic, settings) == 0

        source.timeout, registry.failures = 60, 0
        job = pool.submit(relay, StreamSampler(HALF), source, sink)
        wait_until(lambda: registry.failures > 2)
        registry.trouble = None
        assert (job.result().seen, job.result().rejected) == (40, 3)
