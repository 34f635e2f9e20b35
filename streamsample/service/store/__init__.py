"""Where a service's state is kept: a checkpoint, or a temporary database."""
