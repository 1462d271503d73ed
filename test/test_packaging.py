import ast
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import robust_perception

PACKAGE_DIRECTORY = Path(__file__).parent.parent / "robust_perception"


def test_every_source_directory_is_a_package():
    directories = {source.parent for source in PACKAGE_DIRECTORY.rglob("*.py")}
    assert len(directories) > 5
    assert [directory for directory in directories if not (directory / "__init__.py").exists()] == []


def test_every_non_source_file_is_listed_in_package_data():
    setup = ast.parse((PACKAGE_DIRECTORY.parent / "setup.py").read_text())
    data = next(node.value for node in ast.walk(setup) if isinstance(node, ast.keyword) and node.arg == "package_data")
    listed_files = {path for pattern in ast.literal_eval(data.values[0]) for path in PACKAGE_DIRECTORY.glob(pattern)}
    existing_files = {
        path for path in PACKAGE_DIRECTORY.rglob("*.*") if path.suffix != ".py" and "__pycache__" not in path.parts
    }
    assert existing_files == listed_files


def test_recognize_command_imports_neither_ros_nor_training_libraries():
    script = "import sys, robust_perception.cli.recognize; print(*sys.modules)"
    module_names = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "robust_perception.recognizer" in module_names
    assert not {"rclpy", "sensor_msgs", "trimesh", "matplotlib"} & set(module_names)


def test_static_and_runtime_exports_match():
    source = ast.parse((PACKAGE_DIRECTORY / "__init__.py").read_text())
    static_exports = {node.asname for node in ast.walk(source) if isinstance(node, ast.alias) and node.asname}
    assert static_exports == set(dir(robust_perception))
    assert all(getattr(robust_perception, name).__name__ == name for name in static_exports)


def test_package_import_graph_is_acyclic():
    dependencies = defaultdict(set)
    for source in PACKAGE_DIRECTORY.rglob("[a-z]*.py"):
        importer = source.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts[0]
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith(f"{PACKAGE_DIRECTORY.name}."):
                dependencies[importer] |= {node.module.split(".")[1]} - {importer}
    order = list(TopologicalSorter(dependencies).static_order())  # Raises CycleError on a cycle.
    assert order.index("geometry") < order.index("detection") < order.index("recognizer") < order.index("ros")
