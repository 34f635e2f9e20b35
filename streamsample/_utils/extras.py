"""Importing what an optional extra installs."""

import importlib
from types import ModuleType


def require(module: str, *, extra: str) -> ModuleType:
    """Import `module`, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{module} is not installed. It comes with streamsample's '{extra}' extra: "
            f'run pip install ".[{extra}]" in the streamsample folder.',
            name=module,
        ) from error
