"""Decorators that compile functions to native kernels with numba."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import config, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from robust_perception.jit.cache import PACKAGE_NAME, KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered so that they vectorise, but NaN and infinity keep their semantics.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "arcp", "nsz"}}

to_int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""Cast to int64 inside a kernel. Passing an integer literal would specialise the callee for that value."""


def kernel(function: Function) -> Function:
    """Compile `function` on first use, cache it on disk, and run it without the GIL."""
    return _compile_with_cache(function)


def kernel_no_alloc(function: Function) -> Function:
    """Like `kernel`, for inner loops: `function` must not allocate, and so skips reference counting of its arrays."""
    return _compile_with_cache(function, _nrt=False)


def kernel_inline(function: Function) -> Function:
    """Inline `function` into each kernel that calls it."""
    return numba.njit(inline="always", **_OPTIONS)(function)  # type: ignore[no-any-return]


def _compile_with_cache(function: Function, **options: Any) -> Function:
    if config.DISABLE_JIT or not function.__module__.startswith(f"{PACKAGE_NAME}."):  # outside the source digest
        return numba.njit(**options, **_OPTIONS)(function)  # type: ignore[no-any-return]
    callee = _CachedDispatcher(function, {**options, **_OPTIONS, "no_cpython_wrapper": True})
    return _CachedDispatcher(function, {**options, **_OPTIONS}, callee)  # type: ignore[return-value]


class _CachedDispatcher(CPUDispatcher):  # type: ignore[misc]
    """A kernel with a KernelCache. Other kernels call `callee`, which needs no code to unbox Python arguments."""

    def __init__(
        self, function: Callable[..., Any], options: dict[str, Any], callee: "_CachedDispatcher | None" = None
    ) -> None:
        self._callee = self if callee is None else callee
        super().__init__(function, targetoptions={"nopython": True, "no_cfunc_wrapper": True, **options})
        self._cache = KernelCache(function, has_python_wrapper=callee is not None)

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self._callee)

    def compile(self, signature: Any) -> Any:
        """Load or compile one specialisation. If another process is compiling it, wait and load its result."""
        with global_compiler_lock, self._cache.lock_entry(signature, self.targetctx):
            return super().compile(signature)
