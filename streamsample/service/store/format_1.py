"""Reads format 1: a title, a SHA-256, the versions as JSON, and a pickle of the state."""

from __future__ import annotations

import hashlib
import json
import os
import pickle
from typing import Any

TITLE = b"streamsample checkpoint 1\n"


def read(path: str | os.PathLike[str]) -> dict[str, Any] | None:
    """The state, or None if the file is not in this format."""
    with open(path, "rb") as file:
        if file.readline(len(TITLE)) != TITLE:
            return None
        checksum = file.readline(65)
        body = file.read()
    if checksum != hashlib.sha256(body).hexdigest().encode() + b"\n":
        raise ValueError("its checksum does not match")
    versions, _, state = body.partition(b"\n")
    return {**pickle.loads(state), "versions": json.loads(versions), "format": 1}
