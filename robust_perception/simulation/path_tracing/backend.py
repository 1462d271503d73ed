"""Compiles one per-pixel Python function for the CPU or for CUDA, and runs it over an image.

A pixel function and the functions that it calls are undecorated, allocate nothing and use tuples as vectors. Their
float literals and float globals are compiled as float32: numba would otherwise promote every expression to float64.
"""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numba
import numpy as np

from robust_perception.errors import InputError
from robust_perception.jit.compilation import kernel_no_alloc
from robust_perception.jit.parallel import parallel_map

DEVICES = ("cpu", "cuda")
CUDA_BLOCK_SIZE_PX = 8
CPU_BAND_HEIGHT_PX = 8

# Placeholders in the two entry points below; `_compile_entry_point` binds them.
pixel_function: Any = None
cuda: Any = None


def check_device(device: str) -> None:
    if device not in DEVICES:
        raise InputError(f"device is {device!r}, but must be one of {', '.join(DEVICES)}.")
    if device == "cuda" and not _import_cuda().is_available():
        raise InputError("device is 'cuda', but numba finds no CUDA GPU. Install numba-cuda, or use device 'cpu'.")


def copy_to_device(array: Any, device: str) -> Any:
    array = np.ascontiguousarray(array)
    return _import_cuda().to_device(array) if device == "cuda" else array


def copy_to_host(array: Any) -> Any:
    return array if isinstance(array, np.ndarray) else array.copy_to_host()


def run_pixel_function(function: Callable[..., None], shape: tuple[int, int, int], device: str, *arguments: Any) -> Any:
    """Call `function(column, row, output, *arguments)` at each pixel of a new float32 device array `output`."""
    height, width, _ = shape
    entry_point = _compile_entry_point(function, device)
    if device == "cuda":
        output = _import_cuda().device_array(shape, np.float32)
        grid = (-(-width // CUDA_BLOCK_SIZE_PX), -(-height // CUDA_BLOCK_SIZE_PX))
        entry_point[grid, (CUDA_BLOCK_SIZE_PX, CUDA_BLOCK_SIZE_PX)](output, arguments)
        return output
    output = np.empty(shape, np.float32)
    parallel_map(lambda first_row: entry_point(first_row, output, arguments), range(0, height, CPU_BAND_HEIGHT_PX))
    return output


def _run_cpu_band(first_row: int, output: Any, arguments: tuple[Any, ...]) -> None:
    for row in range(first_row, min(first_row + CPU_BAND_HEIGHT_PX, output.shape[0])):
        for column in range(output.shape[1]):
            pixel_function(column, row, output, *arguments)


def _run_cuda_thread(output: Any, arguments: tuple[Any, ...]) -> None:
    column, row = cuda.grid(2)
    if row < output.shape[0] and column < output.shape[1]:
        pixel_function(column, row, output, *arguments)


def _import_cuda() -> Any:
    vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 overloads this alias, which NumPy 2.5 removed
    import numba.cuda

    return numba.cuda


@cache
def _compile_entry_point(function: Callable[..., None], device: str) -> Any:
    bindings = {"pixel_function": _compile_device_function(function, device)}
    if device == "cuda":
        entry_point = _copy_function(_run_cuda_thread, {**bindings, "cuda": _import_cuda()})
        return _import_cuda().jit(fastmath=True)(entry_point)
    entry_point = _copy_function(_run_cpu_band, bindings)
    entry_point.__module__ = function.__module__  # the kernel cache is keyed by the module's source and the name
    entry_point.__name__ = entry_point.__qualname__ = f"run_{function.__name__}"
    return kernel_no_alloc(entry_point)


@cache
def _compile_device_function(function: Any, device: str) -> Any:
    """Compile `function`, and recursively the Python functions among its globals."""
    bindings: dict[str, Any] = {}
    for name in function.__code__.co_names:
        value = function.__globals__.get(name)
        if isinstance(value, FunctionType):
            bindings[name] = _compile_device_function(value, device)
        elif isinstance(value, float | tuple):
            bindings[name] = _convert_to_float32(value)
    copy = _copy_function(function, bindings)
    if device == "cuda":
        return _import_cuda().jit(device=True, fastmath=True, forceinline=True)(copy)
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(fastmath=True, error_model="numpy", forceinline=True, **options)(copy)


def _copy_function(function: Any, bindings: dict[str, Any]) -> Any:
    code = function.__code__.replace(co_consts=_convert_to_float32(function.__code__.co_consts))
    return FunctionType(code, {**function.__globals__, **bindings})


def _convert_to_float32(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(_convert_to_float32(item) for item in value)
    return np.float32(value) if isinstance(value, float) else value
