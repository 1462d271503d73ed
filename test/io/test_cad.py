"""A part loads as the same solid with the same edges, whatever its file format and mesh defects."""

import numpy as np
import pytest
import solids
import trimesh
from solids import make_box, make_part

from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import MAX_TRIANGLE_COUNT, Part
from robust_perception.geometry.repair import TARGET_TRIANGLE_COUNT
from robust_perception.io.cad import load_part
from robust_perception.rendering.edge_mesh import CREASE, EdgeMesh
from robust_perception.sensors.scale_validation import validate_part_scale
from robust_perception.settings import TrainingSettings

BRACKET = solids.make_bracket()
# The outline of the L twice, six edges across it, and the two rims of the 24-sided hole.
BRACKET_CREASE_LENGTH_MM = 2 * 2 * (60 + 34) + 6 * 40 + 2 * 24 * 10 * np.sin(np.pi / 24)


def assert_same_solid(part, solid=BRACKET, crease_length_mm=BRACKET_CREASE_LENGTH_MM):
    mesh = trimesh.Trimesh(1000 * (part.vertices + part.centre), part.faces, process=False)
    assert mesh.is_watertight and mesh.is_winding_consistent
    assert mesh.volume == pytest.approx(solid.volume, rel=1e-4)
    assert np.allclose(mesh.bounds, solid.bounds, atol=1e-3)
    assert np.allclose(1000 * part.centre, solid.centroid, atol=1e-3)
    edges = EdgeMesh.from_part(part)
    edge_vertices = edges.vertices[edges.edge_vertices[edges.edge_types == CREASE]]
    assert 1000 * np.linalg.norm(edge_vertices[:, 0] - edge_vertices[:, 1], axis=1).sum() == pytest.approx(
        crease_length_mm, rel=1e-4
    )


def make_triangle_soup(triangles):
    return trimesh.Trimesh(np.reshape(triangles, (-1, 3)), np.arange(3 * len(triangles)).reshape(-1, 3), process=False)


def format_obj_with_face_normals(solid):
    lines = [f"v {x} {y} {z}" for x, y, z in solid.vertices] + [f"vn {x} {y} {z}" for x, y, z in solid.face_normals]
    lines += [f"f {a}//{n} {b}//{n} {c}//{n}" for n, (a, b, c) in enumerate(solid.faces + 1, 1)]
    return "\r\n".join(["mtllib missing.mtl", *lines])


def scale_bracket(factor):
    return BRACKET.copy().apply_scale(factor)


FILES = {
    "welded.ply": ("mm", lambda: BRACKET.export(file_type="ply")),
    "text.ply": ("cm", lambda: scale_bracket(0.1).export(file_type="ply", encoding="ascii")),
    "normals.obj": ("mm", lambda: format_obj_with_face_normals(BRACKET)),
    "text.stl": ("m", lambda: scale_bracket(0.001).export(file_type="stl_ascii")),
    "binary.STL": ("in", lambda: scale_bracket(1 / 25.4).export(file_type="stl")),
    "solid header.stl": ("mm", lambda: b"solid" + BRACKET.export(file_type="stl")[5:]),
    "metres.glb": (None, lambda: scale_bracket(0.001).export(file_type="glb")),
    "millimetres.glb": ("mm", lambda: BRACKET.export(file_type="glb")),
    "pièce <b>&=1+1.step": (None, lambda: solids.format_step_file(BRACKET)),
    "centimetres.STP": ("mm", lambda: solids.format_step_file(scale_bracket(0.1), ".CENTI.")),
}


def write_cad_file(directory, name):
    if name.lower().endswith((".step", ".stp")):
        pytest.importorskip("cascadio")
    contents = FILES[name][1]()
    (directory / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return directory / name


@pytest.mark.parametrize("name", FILES)
def test_every_format_and_unit_gives_the_same_solid(tmp_path, name):
    path = write_cad_file(tmp_path, name)
    part = load_part(path, FILES[name][0])
    assert_same_solid(part)
    assert part.name == path.stem
    assert part.diameter == pytest.approx(np.linalg.norm([60, 40, 34]) / 1000, rel=1e-5)


def test_gltf_with_external_buffers_and_node_transforms(tmp_path):
    scene = trimesh.Scene()
    scene.add_geometry(BRACKET, transform=np.diag([0.001, 0.001, 0.001, 1]))
    for name, contents in scene.export(file_type="gltf").items():
        (tmp_path / name).write_bytes(contents)
    assert_same_solid(load_part(tmp_path / "model.gltf"))


def test_vertex_colors_are_bgr(tmp_path):
    solid = BRACKET.copy()
    solid.visual.vertex_colors = np.where(solid.vertices[:, :1] > 0, [200, 10, 20, 255], [0, 0, 90, 255])
    solid.export(tmp_path / "part.ply")
    part = load_part(tmp_path / "part.ply", "mm")
    assert (part.colours == np.where((part.vertices + part.centre)[:, :1] > 0, [20, 10, 200], [90, 0, 0])).all()


def test_face_order_and_winding_do_not_change_the_part():
    rng = np.random.default_rng(0)
    triangles = rng.permutation(BRACKET.triangles)
    triangles[::3] = triangles[::3, ::-1]
    expected = make_part(BRACKET)
    for other in (make_part(make_triangle_soup(triangles)), make_part(make_triangle_soup(BRACKET.triangles[:, ::-1]))):
        assert (other.faces == expected.faces).all() and (other.vertices == expected.vertices).all()


@pytest.mark.parametrize("seed", range(3))
def test_missing_reversed_degenerate_and_duplicate_faces_are_repaired(seed):
    triangles = np.random.default_rng(seed).permutation(BRACKET.triangles)[3:]
    triangles[::3] = triangles[::3, ::-1]
    a, b = triangles[:5, 0], triangles[:5, 1]
    degenerate = [np.stack([a, b, (a + b) / 2], axis=1), np.stack([a, a, b], axis=1)]
    assert_same_solid(make_part(make_triangle_soup(np.concatenate([triangles, triangles[10:14], *degenerate]))))


def test_t_junctions_are_closed():
    pieces = []
    for index, (a, b, c) in enumerate(BRACKET.triangles):
        split_point = a + (b - a) * 0.37
        pieces += [(a, split_point, c), (split_point, b, c)] if index % 2 else [(a, b, c)]
    assert_same_solid(make_part(make_triangle_soup(pieces)))


@pytest.mark.parametrize("upright", [make_box((6, 40, 34), (-27, 0, 14)), make_box((6, 40, 28), (-27, 0, 17))])
def test_overlapping_or_touching_bodies_become_one_solid(upright):
    base = solids.subtract_solids(make_box((60, 40, 6)), solids.make_cylinder(5, 20, (12, 8, 0), 24))
    assert_same_solid(make_part(make_triangle_soup(np.concatenate([base.triangles, upright.triangles]))))


def test_disjoint_bodies_are_all_preserved():
    pair = make_box((10, 20, 30)) + make_box((10, 10, 10), (30, 0, 0))
    assert_same_solid(make_part(pair), pair, 4 * 60 + 4 * 30)


def test_decimation_preserves_the_shape():
    fine = BRACKET
    for _ in range(5):
        fine = fine.subdivide()
    part = make_part(fine)
    assert len(part.faces) <= TARGET_TRIANGLE_COUNT < len(fine.faces)
    assert_same_solid(part)


def test_noisy_open_scan_is_decimated():
    scan = trimesh.creation.icosphere(7, 30)
    scan.vertices = scan.vertices * [1, 0.7, 0.5] + np.random.default_rng(0).normal(0, 0.03, scan.vertices.shape)
    scan.update_faces(scan.triangles_center[:, 0] > 0)
    part = make_part(scan)
    assert len(part.faces) <= TARGET_TRIANGLE_COUNT < len(scan.faces)
    assert np.allclose(1000 * part.size, [30, 42, 30], atol=0.5)


def test_disconnected_triangles_are_rejected():
    with pytest.raises(InputError, match="not joined"):
        make_part(make_triangle_soup(np.random.default_rng(0).normal(size=(500, 3, 3))))


def test_missing_units_error_lists_the_size_in_each_unit(tmp_path):
    with pytest.raises(InputError, match=r"--units.*m: 60000 x 40000 x 34000 mm.*mm: 60 x 40 x 34 mm.*in: 1524 x"):
        load_part(write_cad_file(tmp_path, "welded.ply"))


@pytest.mark.parametrize(
    ("units", "message_pattern"), [("m", "larger than the 640x480 view"), ("mm", "only 0.11 pixels wide")]
)
def test_wrong_units_are_rejected(tmp_path, units, message_pattern):
    part = load_part(write_cad_file(tmp_path, "welded.ply" if units == "m" else "text.stl"), units)
    with pytest.raises(InputError, match=message_pattern):
        validate_part_scale(part, Camera.pinhole(640, 480, 800), TrainingSettings(0.4, 0.6))


@pytest.mark.parametrize("name", [name for name in FILES if not name.endswith(".obj")])
@pytest.mark.parametrize("fraction", [0, 0.3, 0.9])
def test_empty_or_truncated_file_is_rejected(tmp_path, capfd, name, fraction):
    path = write_cad_file(tmp_path, name)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(InputError):
        load_part(path, "mm")
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("fraction", [0.3, 0.8, 0.9])
def test_truncated_obj_is_rejected(tmp_path, fraction):
    path = write_cad_file(tmp_path, "normals.obj")
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(InputError):
        load_part(path, "mm")


@pytest.mark.parametrize(
    ("name", "contents", "message_pattern"),
    [
        ("nan.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nv nan 0 1\nf 1 2 3\nf 1 2 4\nf 1 3 4\nf 2 3 4\n", "NaN"),
        ("cloud.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\n", "only points"),
        ("flat.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 1 1 0\nf 1 2 3\nf 2 3 4\n", "flat"),
        ("invalid.step", "ISO-10303-21;\nnonsense\nEND-ISO-10303-21;", "STEP|cascadio"),
        ("part.sldprt", "x", "Export the part as"),
    ],
)
def test_files_without_a_solid_are_rejected(tmp_path, capfd, name, contents, message_pattern):
    (tmp_path / name).write_text(contents)
    with pytest.raises(InputError, match=message_pattern):
        load_part(tmp_path / name, "mm")
    assert capfd.readouterr().out == ""


def test_too_many_triangles_are_rejected():
    faces = np.broadcast_to([0, 1, 2], (MAX_TRIANGLE_COUNT + 1, 3))
    with pytest.raises(InputError, match="over the limit"):
        Part.from_mesh("part", np.eye(3), faces)
