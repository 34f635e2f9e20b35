"""What can go wrong in a service."""


class BadEvent(ValueError):
    """An event that cannot be used. A loop reports it as a dead letter and goes on."""


class TooManyRejections(RuntimeError):
    """So many events in a row were bad that the set-up must be wrong."""


class CheckpointError(RuntimeError):
    """A checkpoint cannot be read, locked or written. The file is as it was."""


class SourceError(RuntimeError):
    """A source cannot be reached, or no longer holds the events that come next."""


class DeliveryError(RuntimeError):
    """Kafka did not confirm a message, so no position past it was stored."""
