"""A content-addressed disk cache of compiled kernels.

numba's own cache is keyed by the path and modification time of the kernel's file, and misses changes in the kernels
and constants that it imports. This one is keyed by the source of the kernel's module and of its transitive imports.
Each specialisation is one checksummed file, replaced atomically, so processes can share the cache.
"""

import fcntl
import hashlib
import logging
import os
import pickle
import re
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numba
import numpy as np
from numba.core import config, types
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

PACKAGE_DIRECTORY = Path(__file__).parents[1]
PACKAGE_NAME = PACKAGE_DIRECTORY.name
CHECKSUM_BYTES = hashlib.sha256().digest_size
LOCK_TIMEOUT_S = 60.0
LOCK_POLL_PERIOD_S = 0.02
# Absolute imports, also inside functions. Parsing each module with `ast` would take many times as long at start-up.
_IMPORT_PATTERN = re.compile(rf"(?:from|import) ({PACKAGE_NAME}[\w.]*)(?: import (\([^)]*\)|.*))?")
_IMPORT_TIME_S = time.time()


def get_cache_directory() -> Path:
    """Return the user's cache directory for this package. It may not exist."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), PACKAGE_NAME)


@cache
def compute_source_digest(module_name: str) -> str:
    """Hash the source of `module_name` and its transitive in-package imports, and the numba and NumPy versions."""
    digest = hashlib.sha256(f"{numba.__version__} {np.__version__}".encode())
    for dependency in sorted(find_dependencies(module_name)):
        digest.update(dependency.encode())
        digest.update(_scan_module(dependency)[0])
    return digest.hexdigest()[:16]


def find_dependencies(module_name: str) -> set[str]:
    """Return `module_name` and the modules of this package that it imports, directly or indirectly."""
    dependencies: set[str] = set()
    pending = {module_name}
    while pending:
        name = pending.pop()
        dependencies.add(name)
        pending |= _scan_module(name)[1] - dependencies
    return dependencies


@cache
def _find_source_path(module_name: str) -> Path | None:
    stem = PACKAGE_DIRECTORY.parent.joinpath(*module_name.split("."))
    return next((path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()), None)


def _get_source_path(module_name: str) -> Path:
    path = _find_source_path(module_name)
    if path is None:
        raise FileNotFoundError(f"module {module_name!r} has no source file in {PACKAGE_DIRECTORY}")
    return path


@cache
def _scan_module(module_name: str) -> tuple[bytes, frozenset[str]]:
    """Return the SHA-256 digest of a module's source, and the in-package modules that it imports directly."""
    source = _get_source_path(module_name).read_bytes()
    imported = set()
    for parent, names in _IMPORT_PATTERN.findall(source.decode()):
        if names and _is_package(parent):
            for name in re.findall(r"(?<!as )\b(?!as\b)\w+", re.sub("#.*", "", names)):
                submodule = f"{parent}.{name}"
                imported.add(submodule if _find_source_path(submodule) else parent)
        elif _find_source_path(parent):
            imported.add(parent)
    return hashlib.sha256(source).digest(), frozenset(imported)


def _is_package(module_name: str) -> bool:
    path = _find_source_path(module_name)
    return path is not None and path.name == "__init__.py"


class KernelCache(NullCache):
    """The cache of one kernel, with the interface that numba's dispatcher calls. I/O errors only cost a compilation."""

    def __init__(self, function: Callable[..., Any], has_python_wrapper: bool = True) -> None:
        self._function = function
        self._has_python_wrapper = has_python_wrapper
        self._root = Path(os.environ.get("NUMBA_CACHE_DIR") or get_cache_directory() / "kernels")
        # The digest is computed at import, while the files still match the loaded code.
        self._directory = self._root / function.__module__ / compute_source_digest(function.__module__)

    @contextmanager
    def lock_entry(self, signature: Any, target_context: Any) -> Iterator[None]:
        """Exclude other processes while a missing entry is compiled. Without a lock, they only duplicate the work."""
        path = self._get_entry_path(signature, target_context.codegen())
        with ExitStack() as stack:
            with suppress(OSError):
                if not path.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    lock_path = path.with_suffix(".lock")
                    _acquire_lock(stack.enter_context(lock_path.open("ab")))
                    stack.callback(lock_path.unlink, missing_ok=True)
            yield

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the cached CompileResult for `signature`, or None if its file is missing or corrupt."""
        target_context.refresh()
        payload = _read_entry(self._get_entry_path(signature, target_context.codegen()))
        if payload is None:
            _warn_once(f"Compiling kernels, which takes up to a minute. The cache directory is {self._root}.")
            return None
        return CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        """Store a CompileResult, unless it contains process-specific addresses or its source has been edited."""
        try:
            if not result.library.has_dynamic_globals and not self._was_source_edited():
                _write_entry(self._get_entry_path(signature, result.codegen), dumps(result._reduce()))
        except OSError as error:
            _warn_once(
                f"Cannot write the kernel cache {self._root}: {error.strerror}. The next run will compile again. "
                "Free disk space, or set XDG_CACHE_HOME to a writable directory."
            )

    def _was_source_edited(self) -> bool:
        """Whether a dependency changed while this process ran, so that the digest may not match the loaded code."""
        paths = map(_get_source_path, find_dependencies(self._function.__module__))
        return any(_IMPORT_TIME_S < path.stat().st_mtime <= time.time() for path in paths)

    def _get_entry_path(self, signature: Any, codegen: Any) -> Path:
        key = (
            self._function.__code__.co_firstlineno,
            dumps([cell.cell_contents for cell in self._function.__closure__ or ()]),
            [_describe_type(argument_type) for argument_type in signature],
            codegen.magic_tuple(),  # the target triple, CPU model and CPU features
            sys.implementation.cache_tag,
            bool(config.BOUNDSCHECK),
            self._has_python_wrapper,
        )
        return self._directory / f"{self._function.__name__}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.nbc"


def _describe_type(numba_type: Any) -> str:
    """Name a type uniquely. numba's name of a named tuple omits its module and its field names."""
    description = str(numba_type)
    if isinstance(numba_type, types.BaseNamedTuple):
        description += f" {numba_type.instance_class.__module__} {numba_type.fields}"
    if isinstance(numba_type, types.BaseTuple):
        description += str([_describe_type(element_type) for element_type in numba_type.types])
    return description


def _acquire_lock(file: BinaryIO) -> None:
    """Lock `file` until it is closed. Return without the lock after LOCK_TIMEOUT_S, since its owner may be stopped."""
    deadline = time.monotonic() + LOCK_TIMEOUT_S
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(LOCK_POLL_PERIOD_S)


def _read_entry(path: Path) -> bytes | None:
    """Return the payload of a cache file, or None if it is unreadable or fails its checksum."""
    try:
        data = path.read_bytes()
    except OSError:
        return None
    payload = data[CHECKSUM_BYTES:]
    return payload if hashlib.sha256(payload).digest() == data[:CHECKSUM_BYTES] else None


def _write_entry(path: Path, payload: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
    try:
        temporary_path.write_bytes(hashlib.sha256(payload).digest() + payload)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@cache
def _warn_once(message: str) -> None:
    logging.getLogger(PACKAGE_NAME).warning(message)
