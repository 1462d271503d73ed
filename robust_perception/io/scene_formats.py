"""STL, glTF and 3MF through trimesh, and COLLADA through pycollada."""

import codecs
import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from robust_perception.errors import InputError
from robust_perception.geometry.part import validate_triangle_count
from robust_perception.io.raw_mesh import TRUNCATED_MESSAGE, RawMesh, concatenate_meshes, triangulate_polygons
from robust_perception.io.text import decode_text

STL_HEADER_BYTES = 84
STL_TRIANGLE_BYTES = 50
STL_SOLID_LINE = re.compile(r"^[ \t]*(end[ \t]*)?solid.*", re.MULTILINE)
STL_END_SOLID = re.compile(r"end[ \t]*solid")
GLTF_COMPRESSIONS = {b'"KHR_draco_mesh_compression"': "Draco", b'_meshopt_compression"': "meshopt"}
METERS_PER_3MF_UNIT = {"micron": 1e-6, "millimeter": 1e-3, "centimeter": 1e-2, "inch": 0.0254, "foot": 0.3048}
METERS_PER_3MF_UNIT |= {"meter": 1.0, "millimeters": 1e-3}  # trimesh reports the latter if the file states no unit


def parse_stl(data: bytes) -> RawMesh:
    """Read binary or ASCII STL. trimesh rejects trailing bytes, names that are not UTF-8, and `end solid`."""
    triangle_count = int.from_bytes(data[STL_HEADER_BYTES - 4 : STL_HEADER_BYTES], "little")
    binary_size = STL_HEADER_BYTES + STL_TRIANGLE_BYTES * triangle_count  # In ASCII STL, this is gigabytes.
    trailing_bytes = data[binary_size:].strip(b"\0\x1a \r\n")
    if binary_size <= len(data) and len(trailing_bytes) < STL_TRIANGLE_BYTES:
        validate_triangle_count(triangle_count)
        return _convert_scene(_load_scene(data[:binary_size], "stl"), None)
    text = decode_text(data).lower()
    if not STL_END_SOLID.search(text, max(text.rfind("facet normal"), 0)):
        raise InputError(TRUNCATED_MESSAGE)
    facets = STL_SOLID_LINE.sub("", text).replace(",", ".")  # A locale's decimal comma.
    return _convert_scene(_load_scene(f"solid part\n{facets}\nendsolid".encode(), "stl"), None)


def parse_gltf(data: bytes, path: Path) -> RawMesh:
    """Read glTF or GLB. `path` locates external buffers."""
    import trimesh  # deferred: slow to import

    for extension_name, compression in GLTF_COMPRESSIONS.items():
        if extension_name in data:
            raise InputError(f"The mesh uses {compression} compression. Export it again without compression.")
    file_format = "glb" if data.startswith(b"glTF") else "gltf"
    data = data.removeprefix(codecs.BOM_UTF8)
    return _convert_scene(_load_scene(data, file_format, resolver=trimesh.resolvers.FilePathResolver(str(path))), 1.0)


def parse_3mf(data: bytes) -> RawMesh:
    scene = _load_scene(data, "3mf")
    return _convert_scene(scene, METERS_PER_3MF_UNIT[scene.units or "millimeter"])


def parse_collada(data: bytes) -> RawMesh:
    """Read the scene's geometry. The up axis is ignored, so the part keeps the file's axes."""
    import collada  # deferred: slow to import

    document = collada.Collada(io.BytesIO(data), ignore=[collada.common.DaeUnsupportedError])
    meshes = []
    for geometry in document.scene.objects("geometry"):
        for primitive in filter(len, geometry.primitives()):
            polygons = primitive.vertex_index
            if isinstance(primitive, collada.polylist.BoundPolylist):
                polygons = [polygons[start:stop] for start, stop in primitive.polyindex]
            vertices = np.asarray(primitive.vertex, float)
            meshes.append(RawMesh(vertices, triangulate_polygons(vertices, polygons)))
    return concatenate_meshes(meshes, document.assetInfo.unitmeter or 1.0)


def _load_scene(data: bytes, file_format: str, **options: Any) -> Any:
    import trimesh  # deferred: slow to import

    return trimesh.load_scene(io.BytesIO(data), file_format, process=False, skip_materials=True, **options)


def _convert_scene(scene: Any, meters_per_unit: float | None) -> RawMesh:
    bodies = [body for body in scene.dump() if len(getattr(body, "faces", ()))]
    if not bodies:
        return RawMesh(np.zeros((len(scene.geometry), 3)), np.zeros((0, 3), int))
    meshes = [
        RawMesh(
            body.vertices, body.faces, body.visual.vertex_colors[:, 2::-1] if body.visual.kind == "vertex" else None
        )
        for body in bodies
    ]
    return concatenate_meshes(meshes, meters_per_unit)
