"""Pairs events with labels that come at another time. Start reading at `state`."""

from streamsample.service.join.state import Join

__all__ = ["Join"]
