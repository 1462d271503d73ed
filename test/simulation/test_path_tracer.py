"""The path tracer against closed forms, and the scene generator's determinism and ground truth."""

import pickle

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.simulation.path_tracing.appearance import make_material
from robust_perception.simulation.path_tracing.containers import make_container, make_floor
from robust_perception.simulation.path_tracing.records import LAMP_DTYPE
from robust_perception.simulation.path_tracing.renderer import Renderer, Viewpoint
from robust_perception.simulation.path_tracing.scene import Lighting, SceneObject
from robust_perception.simulation.path_tracing.scene_generation import SceneOptions, generate_scene
from robust_perception.simulation.path_tracing.traced_mesh import make_traced_mesh
from robust_perception.simulation.path_tracing.views import render_views

SMALL_CAMERA = Camera.pinhole(128, 96, 250.0)
CUBE_SIDE = 0.04


def make_renderer(*placements):
    objects = [SceneObject("target", mesh, pose, material) for mesh, pose, material in placements]
    return Renderer(objects, np.zeros((1, 2, 2, 3), np.uint8), "cpu")


def make_top_view(distance, focal, size):
    pinhole = Pinhole(focal, (size - 1) / 2, (size - 1) / 2, size, size)
    return Viewpoint(pinhole, Pose(np.diag([1.0, -1.0, -1.0]), np.array([0, 0, distance])))


def make_lighting(ambient, lamp_radiance=0.0, lamp_radius=0.1):
    lamps = np.zeros(1, LAMP_DTYPE)
    lamps[0] = ((0, 0, 2), lamp_radius, lamp_radiance, 1, 0)
    return Lighting(lamps, [False], np.full(3, ambient))


def make_cube():
    cube = trimesh.creation.box([CUBE_SIDE] * 3)
    return make_traced_mesh(np.array(cube.vertices), np.array(cube.faces, np.int32), 0.01)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({"albedo": 0.6, "specular": 0}, 0.6), ({"albedo": 0.8, "metallic": 1, "roughness": 0.02}, 0.8)],
)
def test_furnace_reflects_the_albedo(fields, expected):
    renderer = make_renderer((make_floor(1, 0), Pose.identity(), make_material(**fields)))
    radiance = renderer.render_radiance(make_top_view(0.5, 100.0, 16), make_lighting(1.0), 16, 0)
    assert radiance.mean() == pytest.approx(expected, rel=0.01)


def test_open_box_matches_its_view_factor_and_interreflects():
    box = make_container(np.array([0.1, 0.1, 0.05]), 0, 0.005, False, True)
    renderer = make_renderer((box, Pose.identity(), make_material(albedo=0.95, specular=0)))
    viewpoint = make_top_view(0.5, 4000.0, 16)
    direct = renderer.render_radiance(viewpoint, make_lighting(1.0), 64, 0, bounce_count=1).mean()
    total = renderer.render_radiance(viewpoint, make_lighting(1.0), 64, 0, bounce_count=30).mean()
    view_factor = 4 / np.pi / np.sqrt(2) * np.arctan(1 / np.sqrt(2))  # of a square as far away as half its side
    assert direct == pytest.approx(0.95 * view_factor, rel=0.03)
    assert 0.85 < total < 0.95


@pytest.mark.parametrize("lamp_radius", [0.05, 1.0])
def test_spherical_lamp_gives_the_closed_form_irradiance(lamp_radius):
    renderer = make_renderer((make_floor(1, 0), Pose.identity(), make_material(albedo=0.5, specular=0)))
    lighting = make_lighting(0.0, (2 / lamp_radius) ** 2, lamp_radius)
    assert renderer.render_radiance(make_top_view(0.5, 400.0, 16), lighting, 16, 0).mean() == pytest.approx(0.5, 0.01)


def test_depth_of_a_tilted_plane_matches_the_closed_form():
    rotation = Rotation.from_euler("x", 30, True).as_matrix()
    renderer = make_renderer((make_floor(1, 0), Pose(rotation, np.zeros(3)), make_material()))
    depth, instance_map = renderer.render_geometry(make_top_view(0.5, 50.0, 32))
    slopes = (np.arange(32)[:, None] - 15.5) / 50
    assert np.abs(depth - 0.5 / (1 - slopes * np.tan(np.radians(30)))).max() < 1e-6
    assert not instance_map.any()


@pytest.mark.parametrize(
    ("is_geometric", "is_chamfer", "inset_radii"),
    [(False, False, 0), (True, False, 2**0.5 - 1), (True, True, 0.5**0.5)],
)
def test_edge_rounding_insets_the_outline_by_the_closed_form(is_geometric, is_chamfer, inset_radii):
    """A black cube, turned by 45 degrees so that two creases form its outline, against a white environment."""
    radius = 0.004
    material = make_material(albedo=0, specular=0, edge_radius=radius, is_geometric=is_geometric, is_chamfer=is_chamfer)
    pose = Pose(Rotation.from_euler("y", 45, True).as_matrix(), np.zeros(3))
    radiance = make_renderer((make_cube(), pose, material)).render_radiance(
        make_top_view(2.0, 2000.0, 64), make_lighting(1.0), 16, 0
    )
    width = 0.001 * (1 - radiance[24:40, :, 0]).sum(1).mean()
    magnification = 2.0 / (2.0 - is_chamfer * inset_radii * radius)  # a chamfer's outline is its nearer border
    assert width == pytest.approx(magnification * (2**0.5 * CUBE_SIDE - 2 * inset_radii * radius), abs=1e-4)


def test_silhouette_area_includes_the_pixels_outside_the_image():
    renderer = make_renderer((make_cube(), Pose(np.eye(3), np.array([0, 0, -CUBE_SIDE / 2])), make_material()))
    assert renderer.measure_silhouette_areas(make_top_view(0.5, 500.0, 8), 1) == pytest.approx([40**2], rel=0.01)


@pytest.mark.parametrize("depth_sensor", ["stereo", "structured_light"])
def test_views_are_deterministic_and_depth_matches_the_truth(depth_sensor):
    options = SceneOptions("pile", "plastic", depth_sensor=depth_sensor, camera=SMALL_CAMERA, distance_range=(0.5, 0.5))
    first = render_views(generate_scene(5, 1, options), 1, sample_count=2, with_depth=True)[0]
    views = pickle.loads(pickle.dumps(render_views(generate_scene(5, 1, options), 2, sample_count=2, with_depth=True)))
    assert np.array_equal(first.image, views[0].image)
    assert np.array_equal(first.depth, views[0].depth)
    axes = [view.true_world_from_camera.rotation[:, 2] for view in views]
    assert 15 <= np.degrees(np.arccos(axes[0] @ axes[1])) <= 35
    is_valid = first.depth > 0
    assert is_valid.mean() > 0.4
    assert np.median(np.abs(first.depth - first.true_depth)[is_valid]) < 0.003


def test_true_depth_lies_on_the_posed_meshes():
    options = SceneOptions("look_alike", camera=SMALL_CAMERA, distance_range=(0.5, 0.5), calibration_errors=True)
    view = render_views(generate_scene(6, 2, options), sample_count=1)[0]
    assert {"target", "look_alike", "floor"} <= {item.role for item in view.objects}
    assert max(item.differing_pixel_count for item in view.objects if item.role == "look_alike") > 0
    focal, cx, cy = view.true_pinhole[:3]
    for index, item in enumerate(view.objects):
        triangles = item.camera_from_mesh.apply(item.vertices)[item.faces]
        for row, column in np.argwhere(view.instance_map == index)[::200]:
            point = view.true_depth[row, column] * np.array([(column - cx) / focal, (row - cy) / focal, 1])
            closest = trimesh.triangles.closest_point(1000 * triangles, np.tile(1000 * point, (len(triangles), 1)))
            assert np.linalg.norm(closest - 1000 * point, axis=1).min() < 0.01


def test_bad_options_name_the_parameter():
    with pytest.raises(InputError, match="kind is 'heap'"):
        generate_scene(0, 0, SceneOptions(kind="heap"))
    scene = generate_scene(0, 0, SceneOptions("empty", camera=SMALL_CAMERA))
    with pytest.raises(InputError, match="device is 'gpu'"):
        render_views(scene, device="gpu")
    with pytest.raises(InputError, match="view_count is 4"):
        render_views(scene, 4)
