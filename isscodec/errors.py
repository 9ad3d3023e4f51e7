"""The exceptions that a user's input can cause, with their exit codes.

A message is one line that gives the subject, the cause and the remedy. It names a parameter by its
API keyword in backticks, optionally with a key and a value. The commands substitute their flags.
"""

import re

PARAMETER_REFERENCE = re.compile(
    r"`(?P<keyword>[a-z][a-z0-9_]*)(?:\[(?P<key>[^`]+?)\])?(?:=(?P<value>[^`]+))?`"
)
"""Matches `start`, `force=True` and `gain['bass']=72`."""


class IssError(Exception):
    """Base class of the errors that isscodec raises.

    Attributes:
        parameter: the keyword that the error concerns, or None. It defaults to the first keyword
            that the message names.
        exit_code: the exit code of a command that fails with this error.
    """

    exit_code = 1

    def __init__(self, message: str = "", parameter: str | None = None) -> None:
        super().__init__(message)
        reference = PARAMETER_REFERENCE.search(str(message))
        self.parameter = parameter or (reference["keyword"] if reference else None)


class UsageError(IssError, ValueError):
    """An argument has the wrong type or an invalid value, or conflicts with another."""

    exit_code = 2


class InputError(IssError):
    """An audio input or a guide is missing, unreadable or invalid."""

    exit_code = 3


class WrongMixError(IssError):
    """The mix does not match the side information, or the stems."""

    exit_code = 4


class DamagedError(IssError):
    """The side information is truncated or corrupt, or the file is not side information."""

    exit_code = 5


class VersionError(IssError):
    """The side information requires a newer version of isscodec."""

    exit_code = 6


class OutputError(IssError):
    """An output exists already or cannot be written."""

    exit_code = 7
