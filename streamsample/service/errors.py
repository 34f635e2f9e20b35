"""What can go wrong in a service."""


class BadEvent(ValueError):
    """An event that cannot be used. A loop reports it as a dead letter and goes on."""


class BadLabel(BadEvent):
    """A message whose label is not a class, or is in another field than the one named."""


class TooManyRejections(RuntimeError):
    """So many events were bad that the set-up must be wrong."""


class CheckpointError(RuntimeError):
    """A checkpoint cannot be read, locked or written. Its last save still stands."""


class SourceError(RuntimeError):
    """A source cannot be reached, or no longer holds the events that come next."""


class DeliveryError(RuntimeError):
    """Kafka did not confirm a message, so no position past it was stored."""
