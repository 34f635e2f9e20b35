"""Making what was written outlast a power cut."""

import os
import sys
from contextlib import suppress


def sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # whose fsync leaves the data in the drive's cache
        import fcntl

        with suppress(OSError):  # some file systems have only fsync
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)
