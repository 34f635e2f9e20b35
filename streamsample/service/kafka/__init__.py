"""Kafka as a source and a sink, and the relay. The client is imported when it is first used."""
