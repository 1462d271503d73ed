"""Tessellation of STEP and IGES files with OpenCASCADE."""

import importlib.util
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from robust_perception.errors import InputError
from robust_perception.io.raw_mesh import RawMesh
from robust_perception.io.scene_formats import parse_gltf

TESSELLATION_TIMEOUT_S = 120
# Adjacent facets differ by at most 0.17 radians (half of tol_angular): a chord error under 0.4% of the radius.
TESSELLATION_SCRIPT = """
import pathlib, sys, cascadio
glb = cascadio.load(sys.stdin.buffer.read(), sys.argv[1], 0.02, tol_angular=0.34, tol_relative=True)
pathlib.Path(sys.argv[2]).write_bytes(glb)
"""
OUTPUT_METERS_PER_UNIT = {"step": 1.0, "iges": 0.001}  # of cascadio's output, whatever the input's units
# The last record of a complete file. In IGES it has the line count of each section.
END_RECORDS = {"step": re.compile(rb"END-ISO-10303-21"), "iges": re.compile(rb"S[ \d]{7}G[ \d]{7}D[ \d]{7}P[ \d]{7}")}


def parse_brep(data: bytes, file_format: str) -> RawMesh:
    """Tessellate a "step" or "iges" file. A subprocess isolates OpenCASCADE's hangs and crashes."""
    name = file_format.upper()
    if importlib.util.find_spec("cascadio") is None:
        raise InputError(f"Reading {name} needs OpenCASCADE. Run: pip install cascadio")
    with tempfile.TemporaryDirectory() as directory:
        glb_path = Path(directory, "part.glb")
        command = [sys.executable, "-c", TESSELLATION_SCRIPT, file_format, str(glb_path)]
        data = data.removeprefix("\N{BYTE ORDER MARK}".encode())
        try:
            subprocess.run(command, input=data, capture_output=True, timeout=TESSELLATION_TIMEOUT_S, check=False)
        except subprocess.TimeoutExpired:
            raise InputError(
                f"Reading it timed out after {TESSELLATION_TIMEOUT_S} s. Export the part alone, or as STL."
            ) from None
        if not (glb_path.exists() and glb_path.stat().st_size and END_RECORDS[file_format].search(data)):
            raise InputError(f"The file is cut off, corrupt or contains no solid. Export it again as {name}.")
        mesh = parse_gltf(glb_path.read_bytes(), glb_path)
    return mesh._replace(meters_per_unit=OUTPUT_METERS_PER_UNIT[file_format])
