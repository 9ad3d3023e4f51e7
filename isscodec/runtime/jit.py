"""Decorators that compile numba kernels, which release the GIL and are cached on disk."""

import logging
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import caching, event

from isscodec.runtime.source_digest import compute_source_digest

Function = TypeVar("Function", bound=Callable[..., Any])

# Inside a kernel, Python scalars and numpy scalars are interchangeable.
Int = int | np.integer[Any]
Real = float | np.floating[Any]


class _CompileNotice(event.Listener):
    """Logs the first compilation. numba emits no event for a kernel loaded from its cache."""

    is_logged = False
    is_cache_writable = True

    def on_start(self, compile_event: event.Event) -> None:
        module_name = compile_event.data["dispatcher"].py_func.__module__
        if self.is_logged or not module_name.startswith("isscodec"):
            return
        self.is_logged = True
        advice = "set NUMBA_CACHE_DIR to keep the result"
        if self.is_cache_writable:
            advice = "this happens once"
        logging.getLogger(__name__).info("compiling the codec for this machine; %s", advice)

    def on_end(self, compile_event: event.Event) -> None:
        pass


_notice = _CompileNotice()
event.register("numba:compile", _notice)


class _KernelCache(caching.FunctionCache):
    """numba's disk cache, keyed on the whole package.

    numba checks only the kernel's own file, but a kernel also contains the functions and constants
    that it imports. The digest is in the file names, so that no index can name stale machine code.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = caching.IndexDataCacheFile(
            self.cache_path,
            f"{self._impl.filename_base}.{compute_source_digest()}",
            self._impl.locator.get_source_stamp(),
        )

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except (EOFError, pickle.UnpicklingError):  # a truncated or zero-filled file
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        """Also delete this kernel's files from other releases. A failed write costs only time."""
        kernel_name = self._impl.filename_base.rpartition("-")[0]
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            super().save_overload(sig, data)
            for path in Path(self.cache_path).glob(f"{kernel_name}-*.nb[ic]"):
                if compute_source_digest() not in path.name:
                    path.unlink()


def _make_decorator(cache: bool = False, **options: Any) -> Callable[[Function], Function]:
    options.update(nogil=True, error_model="numpy", no_cfunc_wrapper=True)

    def compile_lazily(function: Function) -> Function:
        dispatcher: Any = numba.njit(**options)(function)
        if cache:
            try:
                dispatcher._cache = _KernelCache(function)
            except RuntimeError:  # neither the package nor the user's cache directory is writable
                _notice.is_cache_writable = False
        return dispatcher

    return compile_lazily


kernel = _make_decorator(cache=True)
"""Callable from Python. Evaluates IEEE arithmetic in the order written."""

inline_kernel = _make_decorator(no_cpython_wrapper=True, forceinline=True, _nrt=False)
"""Inlined into other kernels, and not callable from Python. IEEE arithmetic as in `kernel`."""

fastmath_kernel = _make_decorator(cache=True, fastmath=True)
"""May reorder arithmetic, so its results must never affect the range coder's probabilities."""

inline_fastmath_kernel = _make_decorator(
    no_cpython_wrapper=True, forceinline=True, _nrt=False, fastmath=True
)
"""An `inline_kernel` for use in a `fastmath_kernel`."""

no_alloc_kernel = _make_decorator(cache=True, _nrt=False)
"""A `kernel` that allocates no arrays, so its inner loops have no reference counting."""
