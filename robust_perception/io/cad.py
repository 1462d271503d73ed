"""CAD files: the choice of reader, and units."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from robust_perception.errors import InputError
from robust_perception.files import read_bytes
from robust_perception.geometry.part import Part, validate_mesh
from robust_perception.geometry.symmetry import DeclaredSymmetry
from robust_perception.io.brep import parse_brep
from robust_perception.io.obj import parse_obj
from robust_perception.io.ply import parse_ply
from robust_perception.io.raw_mesh import RawMesh
from robust_perception.io.scene_formats import parse_3mf, parse_collada, parse_gltf, parse_stl
from robust_perception.sensors.scale_validation import format_size_mm

METERS_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254}
MESH_PARSERS = {"stl": parse_stl, "obj": parse_obj, "ply": parse_ply, "3mf": parse_3mf, "dae": parse_collada}
GLTF_FORMATS = ("glb", "gltf")
BREP_FORMATS = {"step": "step", "stp": "step", "iges": "iges", "igs": "iges"}
# glTF and COLLADA also have units, but exporters often write millimetres as metres, so `units` overrides those.
FIXED_UNIT_FORMATS = ("3mf", *BREP_FORMATS)
FORMAT_NAMES = "STEP, IGES, STL, OBJ, PLY, 3MF, DAE or glTF"
MAX_CAD_MEGABYTES = 300


def load_part(
    path: str | Path, units: str | None = None, declared: Sequence[DeclaredSymmetry] = (), name: str | None = None
) -> Part:
    """Read a CAD file. STL, OBJ and PLY require `units`. `name` defaults to the file's stem."""
    path = Path(path)
    if units and units not in METERS_PER_UNIT:
        raise InputError(f"The units {units!r} are unknown. Use one of {', '.join(METERS_PER_UNIT)}.")
    mesh = read_mesh(path)
    vertices = mesh.vertices * _get_meters_per_unit(path, units, mesh)
    return Part.from_mesh(name or path.stem, vertices, mesh.faces, mesh.colors, declared)


def read_mesh(path: Path) -> RawMesh:
    """Parse and validate a CAD file. STEP and IGES are tessellated."""
    file_format = _get_format(path)
    if file_format not in (*MESH_PARSERS, *GLTF_FORMATS, *BREP_FORMATS):
        raise InputError(f"{path} is not in a known CAD format. Export the part as {FORMAT_NAMES}.")
    data = read_bytes(path, "CAD file", MAX_CAD_MEGABYTES)
    try:
        if file_format in BREP_FORMATS:
            mesh = parse_brep(data, BREP_FORMATS[file_format])
        elif file_format in GLTF_FORMATS:
            mesh = parse_gltf(data, path)
        else:
            mesh = MESH_PARSERS[file_format](data)
        validate_mesh(mesh.vertices, mesh.faces)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except ImportError as error:
        raise InputError(f"Reading {path} needs a missing package: {error}. Install it with pip.") from error
    except Exception as error:  # The parsers raise arbitrary exception types on corrupt data.
        raise InputError(f"{path} is cut off, corrupt or not {file_format.upper()}. Export it again.") from error
    return mesh


def _get_meters_per_unit(path: Path, units: str | None, mesh: RawMesh) -> float:
    """Return the scale of `mesh`: that of `units` where the format allows it, and else the file's own."""
    if units and _get_format(path) not in FIXED_UNIT_FORMATS:
        return METERS_PER_UNIT[units]
    if mesh.meters_per_unit is not None:
        return mesh.meters_per_unit
    extents = np.ptp(mesh.vertices, axis=0)
    sizes = "; ".join(f"{unit}: {format_size_mm(extents * scale)}" for unit, scale in METERS_PER_UNIT.items())
    raise InputError(f"{path} does not state its units. Give them (--units). The part would measure, in {sizes}.")


def describe_units(path: Path, units: str | None) -> str:
    """Return the units that `load_part` uses, for display."""
    return str(units) if units and _get_format(path) not in FIXED_UNIT_FORMATS else "as the file states"


def _get_format(path: Path) -> str:
    return path.suffix.lower().lstrip(".")
