"""Sources and sinks. Start reading at `base`."""
