"""The record arrays in which a scene is passed to the device. Lengths are in metres."""

from typing import Any, NamedTuple

import numpy as np

Record = Any  # one element of a record array
RecordArray = Any  # a NumPy or CUDA array of records

CAST, TURNED, MILLED = range(3)  # values of `tool_mark`


def _make_dtype(*fields: tuple[Any, ...]) -> np.dtype[np.void]:
    return np.dtype(list(fields), align=True)


# Node and primitive indices are relative to the first node and the first primitive of their tree.
NODE_DTYPE = _make_dtype(
    ("low", "f4", 3),
    ("high", "f4", 3),
    ("first", "i4"),  # the first primitive of a leaf, or the first of two adjacent children
    ("size", "i2"),  # the number of primitives; 0 for an inner node
    ("axis", "i2"),  # along which the children are ordered
    ("skip", "i4", 8),  # by octant of the ray direction: the node that follows this subtree, or -1
)
TRIANGLE_DTYPE = _make_dtype(("origin", "f4", 3), ("side_u", "f4", 3), ("side_v", "f4", 3), ("normals", "f4", (3, 3)))
CREASE_DTYPE = _make_dtype(
    ("origin", "f4", 3),
    ("axes", "f4", (3, 3)),  # columns: across the crease, out of the wedge along its bisector, along the crease
    ("length", "f4"),
    ("cosine", "f4"),  # of half the angle between the two face normals
    ("sine", "f4"),
    ("max_setback", "f4"),  # how far a rounding may extend into the two faces
    ("is_convex", "i4"),
)
MATERIAL_DTYPE = _make_dtype(
    ("albedo", "f4", 3),
    ("metallic", "f4"),
    ("specular", "f4"),  # scales the specular lobe
    ("roughness", "f4"),  # GGX alpha along the tool marks
    ("anisotropy", "f4"),  # GGX alpha across the tool marks, divided by `roughness`
    ("stain_amplitude", "f4"),
    ("stain_frequency", "f4"),
    ("bump_amplitude", "f4"),
    ("bump_frequency", "f4"),
    ("tool_mark", "i4"),
    ("texture_index", "i4"),
    ("texture_frequency", "f4"),  # texels per metre; 0 for no texture
    ("noise_offset", "f4"),
    ("coating_height", "f4"),  # the albedo is multiplied by `coating` where the mesh's z exceeds this
    ("coating", "f4", 3),
    ("edge_radius", "f4"),  # of the fillet or chamfer on convex creases
    ("concave_radius", "f4"),  # of the fillet in concave creases, which changes only the shading
    ("is_chamfer", "i4"),
    ("is_geometric", "i4"),  # whether `edge_radius` removes material or changes only the shading
)
INSTANCE_DTYPE = _make_dtype(
    ("translation", "f4", 3),  # of world_from_mesh
    ("radius", "f4"),  # of the bounding sphere about the mesh's origin
    ("rotation", "f4", (3, 3)),
    ("first_node", "i4"),
    ("first_triangle", "i4"),
    ("first_crease_node", "i4"),
    ("first_crease", "i4"),
)
LAMP_DTYPE = _make_dtype(
    ("position", "f4", 3),
    ("radius", "f4"),
    ("radiance", "f4", 3),
    ("probability", "f4"),  # with which next-event estimation selects this lamp
    ("dot_frequency", "f4"),  # dots per unit of slope in the camera's axes; 0 for a uniform lamp
)
VIEW_DTYPE = _make_dtype(
    ("translation", "f4", 3),  # of world_from_camera
    ("rotation", "f4", (3, 3)),
    ("focal", "f4"),
    ("cx", "f4"),
    ("cy", "f4"),
    ("ambient", "f4", 3),  # radiance of the environment
    ("ambient_contrast", "f4"),
    ("ambient_offset", "f4"),
    ("seed", "i4"),
    ("sample_count", "i4"),
    ("bounce_count", "i4"),
)


class SceneBuffers(NamedTuple):
    nodes: RecordArray
    triangles: RecordArray
    creases: RecordArray
    instances: RecordArray
    materials: RecordArray  # one for each instance
    textures: Any  # (count, size, size, 3) uint8; the albedo factor is (value / TEXTURE_UNIT)^2


TEXTURE_UNIT = 128.0
