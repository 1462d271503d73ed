import numpy as np
import pytest
import trimesh
from solids import make_box, make_cylinder, make_part

from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose, make_rotation_to_z
from robust_perception.rendering.edge_mesh import EdgeMesh
from robust_perception.rendering.edges import MAX_NEIGHBOR_DISTANCE_PX, sample_visible_edges

PINHOLE = Pinhole(1000.0, 200.0, 150.0, 400, 300)


def make_view_pose(direction, translation=(0, 0, 0.4)):
    return Pose(make_rotation_to_z(np.array(direction) / np.linalg.norm(direction)), np.array(translation, float))


def project_points(pose, points):
    camera_points = pose.apply(points)
    return camera_points[:, :2] / camera_points[:, 2:] * PINHOLE.focal + [PINHOLE.cx, PINHOLE.cy]


@pytest.fixture(scope="module")
def box_mesh():
    return EdgeMesh.from_part(make_part(make_box((60, 40, 20))))


def test_box_has_nine_visible_edges_and_six_occluding_ones(box_mesh):
    pose = make_view_pose((1, 2, 3), (0.02, -0.01, 0.4))
    edges = sample_visible_edges(box_mesh, pose, PINHOLE, 2.0)
    assert (np.isclose(np.abs(edges.points), [0.03, 0.02, 0.01]).sum(1) >= 2).all()
    assert edges.pixels == pytest.approx(project_points(pose, edges.points), abs=1e-3)
    is_long = np.bincount(edges.labels)[edges.labels] > 3
    assert len(set(edges.labels[is_long])) == 9
    assert len(set(edges.labels[is_long & edges.occluding])) == 6
    image_tangents = project_points(pose, edges.points + 1e-6 * edges.tangents) - project_points(pose, edges.points)
    assert np.abs((image_tangents * edges.normals).sum(1) / np.linalg.norm(image_tangents, axis=1)).max() < 1e-3
    outward_offsets = ((edges.pixels - project_points(pose, np.zeros((1, 3)))) * edges.normals).sum(1)
    assert outward_offsets[edges.occluding].min() > 0


def test_samples_are_evenly_spaced_and_the_depth_is_exact(box_mesh):
    edges = sample_visible_edges(box_mesh, make_view_pose((0, 0, 1)), PINHOLE, 3.0)
    assert len(edges.pixels) == pytest.approx(2 * (60 + 40) / 0.39 / 3, abs=1.5)
    assert 1 / edges.inverse_depth[150 - edges.top, 200 - edges.left] == pytest.approx(0.39)
    assert (edges.inverse_depth > 0).sum() == pytest.approx(60 * 40 / 0.39**2, rel=0.02)


def test_sphere_has_only_limb_samples():
    mesh = EdgeMesh.from_part(make_part(trimesh.creation.icosphere(4, 30)))
    edges = sample_visible_edges(mesh, make_view_pose((1, 2, 3)), PINHOLE, 2.0)
    radii = np.linalg.norm(edges.pixels - [PINHOLE.cx, PINHOLE.cy], axis=1)
    assert edges.occluding.all()
    assert radii == pytest.approx(PINHOLE.focal * 0.03 / np.sqrt(0.4**2 - 0.03**2), abs=0.25)
    assert len(radii) > 0.95 * np.pi * radii.mean()


def test_cylinder_facets_give_no_samples():
    edges = sample_visible_edges(
        EdgeMesh.from_part(make_part(make_cylinder(15, 60))), make_view_pose((1, 0.03, 0)), PINHOLE, 2.0
    )
    is_axial = np.abs(edges.tangents[:, 2]) > 0.99
    assert is_axial.sum() == pytest.approx(2 * 150 / 2, abs=4)
    assert np.abs(edges.points[is_axial, 1]).min() > 0.0145


def test_occluded_edges_are_not_sampled():
    part = make_part(trimesh.util.concatenate([make_box((80, 10, 4)), make_box((20, 50, 4), (0, 0, -20))]))
    edges = sample_visible_edges(EdgeMesh.from_part(part), make_view_pose((0, 0, 1)), PINHOLE, 1.0)
    rear_points = edges.points[edges.points[:, 2] > 0]
    assert np.abs(rear_points[:, 0]).min() == pytest.approx(0.0105, abs=0.0006)


def test_neighbor_distances_match_parallel_edge_spacing():
    edges = sample_visible_edges(
        EdgeMesh.from_part(make_part(make_box((60, 2, 1)))), make_view_pose((0, 0, 1)), PINHOLE, 2.0
    )
    on_long_side = np.abs(edges.points[:, 0]) < 0.028
    assert edges.neighbor_distances[on_long_side, 0] == pytest.approx(5.0, abs=0.05)
    assert (edges.neighbor_distances[on_long_side, 1] == MAX_NEIGHBOR_DISTANCE_PX).all()


@pytest.mark.parametrize("translation", [(0.08, 0.06, 0.4), (5, 0, 0.4), (0, 0, -0.4), (0, 0, 0.005)])
def test_samples_stay_inside_the_image(box_mesh, translation):
    pixels = sample_visible_edges(box_mesh, make_view_pose((1, 2, 3), translation), PINHOLE, 2.0).pixels
    assert ((pixels >= 0) & (pixels < [PINHOLE.width, PINHOLE.height])).all()
    assert (len(pixels) > 0) == (translation[0] == 0.08) or translation[2] == 0.005
