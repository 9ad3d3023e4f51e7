"""Importing the optional dependencies that the package's extras install."""

import importlib
from types import ModuleType

from isscodec.errors import UsageError


def import_extra(module: str, extra: str, feature: str) -> ModuleType:
    """Import `module`, or raise a `UsageError` that says `feature` requires `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f"{feature} needs the '{extra}' extra: run pip install 'isscodec[{extra}]'"
        ) from error
