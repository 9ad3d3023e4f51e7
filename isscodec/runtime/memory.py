"""Returning freed memory to the operating system."""

import ctypes
import sys


def release_free_memory() -> None:
    """Call between phases: glibc keeps what each thread has freed, so their peaks would add up."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
