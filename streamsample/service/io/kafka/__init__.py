"""Kafka as a source and a sink. The client is imported when it is first used."""
