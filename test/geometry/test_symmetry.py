import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation
from solids import (
    make_box,
    make_bracket,
    make_cylinder,
    make_flange,
    make_part,
    make_sleeve,
    subtract_solids,
    transform_randomly,
)

from robust_perception.errors import InputError
from robust_perception.geometry.symmetry import DeclaredSymmetry, Symmetry, make_axis_rotations


def make_gear(tooth_count):
    angles = 2 * np.pi * np.arange(2 * tooth_count) / (2 * tooth_count)
    rim = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]) * np.resize([30, 27], 2 * tooth_count)[:, None]
    vertex_count = len(rim)
    index = np.arange(vertex_count)
    fans = [
        np.column_stack([index, (index + 1) % vertex_count, 0 * index + apex])
        for apex in (vertex_count, vertex_count + 1)
    ]
    return trimesh.Trimesh(np.vstack([rim, [0, 0, 15], [0, 0, -5]]), np.vstack(fans))


def make_tetrahedron():
    corners = 20 * np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    return trimesh.Trimesh(corners, [[0, 1, 2], [0, 3, 1], [0, 2, 3], [1, 3, 2]])


@pytest.mark.parametrize(
    ("make_solid", "order"),
    [
        (make_bracket, 1),
        (lambda: make_box((60, 40, 20)), 4),
        (lambda: make_box((40, 40, 41)), 8),
        (lambda: make_box((40, 40, 40)), 24),
        (make_tetrahedron, 12),
        (lambda: trimesh.creation.icosahedron().apply_scale(30), 60),
        (lambda: make_cylinder(20, 30, sections=6), 12),
        (lambda: make_flange(2), 2),
        (lambda: make_flange(5), 5),
        (lambda: make_flange(3, has_hub=False), 6),
        (lambda: make_flange(1, has_hub=False), 2),
        (lambda: make_gear(37), 37),
        (lambda: subtract_solids(make_box((40, 40, 40)), make_cylinder(2, 10, (0, 0, 20))), 4),
    ],
)
def test_group_order_is_found_in_any_orientation(make_solid, order):
    part = make_part(transform_randomly(make_solid(), order)[0])
    rotations = part.symmetry.rotations
    assert (len(rotations), part.symmetry.axis) == (order, None)
    assert np.allclose(rotations[0], np.eye(3))
    products = np.einsum("aij,bjk,cik->abc", rotations, rotations, rotations)
    assert products.max(axis=2).min() > 3 - 1e-4


@pytest.mark.parametrize(
    ("make_solid", "rotation_count"),
    [
        (lambda: make_cylinder(20, 8, sections=16), 2),
        (lambda: make_cylinder(20, 20 * 3**0.5, sections=31), 2),
        (make_sleeve, 2),
        (lambda: make_sleeve(chamfer=0.1), 2),
        (lambda: make_sleeve(chamfer=1), 1),
        (lambda: make_cylinder(20, 10, sections=25).union(make_cylinder(8, 40, (0, 0, 20), 18)), 1),
    ],
)
def test_faceted_solids_of_revolution_have_continuous_symmetry(make_solid, rotation_count):
    solid, rotation = transform_randomly(make_solid(), 1)
    symmetry = make_part(solid).symmetry
    assert abs(symmetry.axis @ rotation[:, 2]) > np.cos(np.radians(0.1))
    assert len(symmetry.rotations) == rotation_count


def test_small_chamfer_makes_the_flip_a_near_symmetry():
    symmetry = make_part(make_sleeve(chamfer=1)).symmetry
    assert symmetry.near_rotations[0][2, 2] < -0.999


def test_small_hole_makes_the_flips_near_symmetries():
    symmetry = make_part(subtract_solids(make_box((60, 40, 20)), make_cylinder(1, 4, (17, 9, 10)))).symmetry
    assert len(symmetry.rotations) == 1
    best = sorted(np.diag(rotation).round(2).tolist() for rotation in symmetry.near_rotations[:3])
    assert best == [[-1, -1, 1], [-1, 1, -1], [1, -1, -1]]


def test_bolt_holes_give_a_near_axis():
    assert abs(make_part(make_flange(4)).symmetry.near_axis[2]) > 0.9999


def test_declared_axis_passes_through_the_bore_instead_of_the_centroid():
    keyed = subtract_solids(make_sleeve(), make_box((10, 8, 40), (20, 0, 0))).apply_translation((100, 50, 0))
    assert np.hypot(*(make_part(keyed).centre[:2] - [0.1, 0.05])) > 2e-4
    part = make_part(keyed, [DeclaredSymmetry.parse("z:round")])
    assert np.allclose(part.centre[:2], [0.1, 0.05], atol=5e-5)
    assert part.symmetry.describe() == "round about z, with both ends alike"


def test_declared_flip_merges_with_the_detected_symmetry():
    part = make_part(make_sleeve(chamfer=1), [DeclaredSymmetry.parse("x:2")])
    assert part.symmetry.describe() == "round about z, with both ends alike"
    assert part.symmetry.exact.describe() == "round about z"
    assert len(part.symmetry.near_rotations) == 1  # The search still tries the flip.


def test_declarations_that_generate_all_rotations_are_rejected():
    with pytest.raises(InputError, match="every pose the same"):
        make_part(make_sleeve(), [DeclaredSymmetry.parse("x:3")])


@pytest.mark.parametrize("text", ["", "z", "w:2", "z:1", "z:-2", "0,0,0:2", "1,2:3", "nan,0,1:2", "z:999"])
def test_invalid_declarations_are_rejected(text):
    with pytest.raises(InputError):
        DeclaredSymmetry.parse(text)


def test_nearest_equivalent_matches_exhaustive_search():
    axis = np.array([0.6, 0, 0.8])
    flip = np.diag([-1.0, 1, -1])
    symmetry = Symmetry(np.array([np.eye(3), flip]), axis)
    axial_rotations = make_axis_rotations(axis, np.linspace(0, 2 * np.pi, 3600))
    for rotation, reference in (
        Rotation.from_quat(np.random.default_rng(0).normal(size=(20, 4))).as_matrix().reshape(10, 2, 3, 3)
    ):
        candidates = rotation @ np.concatenate([axial_rotations, flip @ axial_rotations])
        best = candidates[np.argmin(np.linalg.norm(candidates - reference, axis=(1, 2)))]
        assert np.allclose(symmetry.find_nearest_equivalent(rotation, reference), best, atol=2e-3)
        assert np.allclose(
            symmetry.find_nearest_equivalent(rotation, np.array([reference, rotation])), [best, rotation], atol=2e-3
        )


def test_only_chiral_parts_have_near_reflections():
    assert not any(
        make_part(mesh).symmetry.is_chiral for mesh in (make_gear(17), make_tetrahedron(), make_box((60, 40, 20)))
    )
    corners = np.array([[0, 0, 0], [60, 0, 0], [15, 35, 0], [25, 8, 22]])
    part = make_part(trimesh.convex.convex_hull(corners))
    mesh = trimesh.Trimesh(part.vertices, part.faces)
    symmetry = part.symmetry
    assert symmetry.is_chiral
    points = trimesh.sample.sample_surface(mesh, 300, seed=0)[0] @ -symmetry.mirror_rotations[0].T
    distances = trimesh.proximity.closest_point_naive(mesh, points + symmetry.mirror_shifts[0])[1]
    assert np.median(distances) < 0.015 * part.diameter
