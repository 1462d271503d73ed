"""The kernel cache never runs stale code, recompiles only what an edit affects, and tolerates I/O failures."""

import ast
import fcntl
import os
import shutil
import subprocess
import sys
from typing import NamedTuple

import pytest

from robust_perception.jit.cache import PACKAGE_DIRECTORY, PACKAGE_NAME, find_dependencies

SOURCES = {
    "__init__.py": "",
    "constant.py": "VALUE = 1",
    "intermediate.py": "from robust_perception import (\n    constant,\n)\nVALUE = constant.VALUE",
    "unrelated.py": "",
    "caller.py": """
from robust_perception.intermediate import VALUE
from robust_perception.jit.compilation import kernel

@kernel
def get_value():
    return VALUE
""",
}
IMPORT_KERNEL = "from robust_perception.caller import get_value"
# Writes then fail with an OSError after 100 bytes, as on a full disk.
LIMIT_FILE_SIZE = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"


class KernelRun(NamedTuple):
    value: int
    was_compiled: bool
    was_write_failure_logged: bool = False


@pytest.fixture
def package_directory(tmp_path):
    directory = tmp_path / "site" / PACKAGE_NAME
    shutil.copytree(PACKAGE_DIRECTORY / "jit", directory / "jit", ignore=shutil.ignore_patterns("__pycache__"))
    for name, source in SOURCES.items():
        (directory / name).write_text(source)
    return directory


@pytest.fixture
def cache_home(tmp_path):
    return tmp_path / "cache"


def start_kernel(package_directory, cache_home, setup="pass", **variables):
    """Start a process that imports the kernel, executes the statement `setup`, and calls the kernel."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment.update(XDG_CACHE_HOME=str(cache_home), **variables)
    script = f"{IMPORT_KERNEL}\n{setup}\nprint(get_value(), len(get_value.stats.cache_misses))"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [sys.executable, "-B", "-c", script], cwd=package_directory.parent, env=environment, **pipes
    )


def wait_for_kernel(process):
    stdout, stderr = process.communicate()
    assert process.returncode == 0 and "Traceback" not in stderr, stderr
    value, miss_count = map(int, stdout.split())
    assert stderr.count("Compiling kernels") == miss_count
    return KernelRun(value, miss_count > 0, "Cannot write the kernel cache" in stderr)


def run_kernel(*arguments, **variables):
    return wait_for_kernel(start_kernel(*arguments, **variables))


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


def test_only_edits_of_dependencies_recompile(package_directory, cache_home, tmp_path):
    assert run_kernel(package_directory, cache_home) == KernelRun(1, was_compiled=True)
    # A copy has another path and other modification times.
    copy = shutil.copytree(package_directory, tmp_path / "copy" / PACKAGE_NAME, copy_function=shutil.copy)
    (copy / "unrelated.py").write_text("VALUE = 3")
    assert run_kernel(copy, cache_home) == KernelRun(1, was_compiled=False)
    (copy / "constant.py").write_text("VALUE = 2")
    assert run_kernel(copy, cache_home) == KernelRun(2, was_compiled=True)
    assert run_kernel(package_directory, cache_home) == KernelRun(1, was_compiled=False)
    assert not (package_directory / "__pycache__").exists()


def test_numba_variables_select_the_directory_and_the_entry(package_directory, cache_home, tmp_path):
    directory = str(tmp_path / "numba")
    assert run_kernel(package_directory, cache_home, NUMBA_CACHE_DIR=directory).was_compiled
    assert run_kernel(package_directory, cache_home, NUMBA_CACHE_DIR=directory, NUMBA_BOUNDSCHECK="1").was_compiled
    assert len(list_files(tmp_path / "numba")) == 2
    assert not cache_home.exists()


def test_kernel_is_not_stored_if_its_source_was_edited_after_import(package_directory, cache_home):
    edit = f"import pathlib; pathlib.Path('{PACKAGE_NAME}/constant.py').write_text('VALUE = 2')"
    assert run_kernel(package_directory, cache_home, edit) == KernelRun(1, was_compiled=True)
    assert not list_files(cache_home)


def test_empty_or_corrupt_entry_is_recompiled_and_replaced(package_directory, cache_home):
    run_kernel(package_directory, cache_home)
    [path] = list_files(cache_home)
    data = path.read_bytes()
    for corrupt_data in (b"", data[:500] + bytes(byte ^ 0xFF for byte in data[500:510]) + data[510:]):
        path.write_bytes(corrupt_data)
        assert run_kernel(package_directory, cache_home) == KernelRun(1, was_compiled=True)
    assert run_kernel(package_directory, cache_home) == KernelRun(1, was_compiled=False)


def test_write_failure_logs_a_warning_and_leaves_no_file(package_directory, cache_home):
    assert run_kernel(package_directory, cache_home, LIMIT_FILE_SIZE) == KernelRun(1, True, True)
    assert not list_files(cache_home)


def test_kernel_runs_if_the_cache_directory_cannot_be_created(package_directory, cache_home):
    cache_home.touch()
    assert run_kernel(package_directory, cache_home) == KernelRun(1, True, True)
    assert not (package_directory / "__pycache__").exists()


def test_cache_filled_by_concurrent_processes_is_used_read_only(package_directory, cache_home):
    processes = [start_kernel(package_directory, cache_home) for _ in range(2)]
    assert sorted(map(wait_for_kernel, processes)) == [
        KernelRun(1, was_compiled=False),
        KernelRun(1, was_compiled=True),
    ]
    assert len(list_files(cache_home)) == 1
    for path in cache_home.rglob("*"):
        path.chmod(0o555)
    # The root user ignores permissions, but not the file size limit.
    assert run_kernel(package_directory, cache_home, LIMIT_FILE_SIZE) == KernelRun(1, was_compiled=False)


def test_kernel_is_compiled_if_another_process_keeps_its_lock(package_directory, cache_home):
    run_kernel(package_directory, cache_home)
    (entry_path,) = list_files(cache_home)
    entry_path.unlink()
    with entry_path.with_suffix(".lock").open("wb") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        setup = "from robust_perception.jit import cache; cache.LOCK_TIMEOUT_S = 0.1"
        assert run_kernel(package_directory, cache_home, setup) == KernelRun(1, was_compiled=True)
    assert list_files(cache_home) == [entry_path]


def test_dependencies_include_every_import_that_ast_finds():
    paths = {
        ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE_DIRECTORY.rglob("*.py")
    }
    for module_name, path in paths.items():
        imported = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{module_name} has a relative import, which the source digest does not follow"
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                imported |= {name if name in paths else node.module for name in names}
        assert imported & paths.keys() <= find_dependencies(module_name), module_name
