"""Generates tf2_msgs and vision_msgs, which have no wheels, from the .msg files in interfaces/."""

import ctypes
import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib.metadata import version
from pathlib import Path

INTERFACE_DIRECTORY = Path(__file__).parent / "interfaces"
MANIFEST_TEMPLATE = """<package format="3"><name>{name}</name><version>0.0.0</version>
<description>For tests</description>
<maintainer email="nobody@example.org">nobody</maintainer><license>Apache-2.0</license>
<member_of_group>rosidl_interface_packages</member_of_group></package>"""


def generate_message_packages(cache_directory):
    """Make both packages importable in this process, and return the environment variables for a child process."""
    sources = b"".join(path.read_bytes() for path in sorted(INTERFACE_DIRECTORY.rglob("*.*")))
    versions = f"{sys.version}{version('ros-rclpy')}{version('numpy')}"
    prefix = Path(cache_directory) / hashlib.sha256(sources + versions.encode()).hexdigest()[:16]
    if not (prefix / "done").exists():
        for name in ("tf2_msgs", "vision_msgs"):
            _build_package(name, prefix)
        (prefix / "done").touch()
    for library in (prefix / "lib").glob("*.so"):
        ctypes.CDLL(str(library))  # the library path of a running process cannot be changed
    sys.path.append(str(prefix / "python"))
    extra_paths = {"PYTHONPATH": prefix / "python", "LD_LIBRARY_PATH": prefix / "lib"}
    return {
        name: os.pathsep.join(filter(None, [str(path), os.environ.get(name)])) for name, path in extra_paths.items()
    }


def _build_package(name, prefix):
    executable_path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = {**os.environ, "PATH": executable_path, "AMENT_PREFIX_PATH": sys.prefix}
    with tempfile.TemporaryDirectory() as temporary_directory:
        source = Path(temporary_directory, name)
        build = Path(temporary_directory, "build")
        shutil.copytree(INTERFACE_DIRECTORY / name, source)
        (source / "package.xml").write_text(MANIFEST_TEMPLATE.format(name=name))
        (source / "CMakeLists.txt").write_text(
            (INTERFACE_DIRECTORY / "CMakeLists.txt.in").read_text().replace("@NAME@", name)
        )
        options = {
            "CMAKE_INSTALL_PREFIX": prefix,
            "CMAKE_INSTALL_RPATH": prefix / "lib",
            "CMAKE_PREFIX_PATH": sys.prefix,
            "Python3_EXECUTABLE": sys.executable,
            "PYTHON_INSTALL_DIR": "python",
            "BUILD_TESTING": "OFF",
        }
        for command in (
            ["cmake", "-S", source, "-B", build, *(f"-D{key}={value}" for key, value in options.items())],
            ["cmake", "--build", build, "--parallel", "2", "--target", "install"],
        ):
            process = subprocess.run(command, env=environment, capture_output=True, text=True)
            assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-3000:]
