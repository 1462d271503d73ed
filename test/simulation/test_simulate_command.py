import json

import cv2
import numpy as np
import pytest
import trimesh

from robust_perception.cli.main import main
from robust_perception.evaluation.dataset import Dataset, Target
from robust_perception.evaluation.views import load_views
from robust_perception.simulation.parts import DEMO_MESH

SMALL_DATASET_OPTIONS = ["--units", "mm", "--size", "320", "240", "--images", "1"]


def test_dataset_has_all_layouts_distance_ranges_and_valid_symmetries(tmp_path):
    large_box = trimesh.creation.box([600, 400, 150]).apply_translation([900, 0, 50])
    large_box.export(tmp_path / "large.stl")
    assert (
        main(
            [
                "simulate",
                str(DEMO_MESH),
                str(tmp_path / "large.stl"),
                "--out",
                str(tmp_path / "set"),
                *SMALL_DATASET_OPTIONS,
            ]
        )
        == 0
    )
    dataset = Dataset(tmp_path / "set")
    assert dataset.read_groups() == {
        "single": {101, 102},
        "spread": {201, 202},
        "pile": {301, 302},
        "absent": {401, 402},
    }
    assert [len(dataset.read_instances(target)) for target in dataset.targets] == [1, 4, 16, 0] * 2
    for target in dataset.targets:
        image, camera = dataset.load_view(target)
        min_distance, max_distance = dataset.read_distance_range(target.obj_id)
        center = trimesh.load_mesh(dataset.get_mesh_path(target.obj_id)).centroid / 1000
        assert image.shape == (240, 320)
        assert image.std() > 3
        for instance in dataset.read_instances(target):
            assert min_distance <= np.linalg.norm(instance.pose.apply(center)) <= max_distance
            assert np.all(np.abs(camera.project(instance.pose.apply(center)) - (160, 120)) < (160, 120))
    symmetries = json.loads((tmp_path / "set/models/models_info.json").read_text())["2"]["symmetries_discrete"]
    assert len(symmetries) == 3
    for symmetry in symmetries:
        assert large_box.copy().apply_transform(np.reshape(symmetry, (4, 4))).bounds == pytest.approx(
            large_box.bounds, abs=0.1
        )


def test_colour_jpeg_and_diameter_options(tmp_path):
    options = ["--colour", "--jpeg", "90", "--diameter", "20", "--layouts", "single", "--systematic-errors"]
    assert main(["simulate", str(DEMO_MESH), "--out", str(tmp_path), *SMALL_DATASET_OPTIONS, *options]) == 0
    path = Dataset(tmp_path).find_image_path(Target(101, 0, 1))
    assert path.suffix == ".jpg"
    assert np.ptp(cv2.imread(str(path)), axis=2).mean() > 2
    assert Dataset(tmp_path).load_part(1).diameter == pytest.approx(0.02)


@pytest.mark.parametrize(
    "options",
    [
        ["--images", "0"],
        ["--diameter", "nan"],
        ["--distance", "0.6", "0.4"],
        ["--distance", "400", "600"],
        ["--views", "4"],
        ["--samples", "0"],
        ["--renderer", "path-traced", "--wear"],
    ],
)
def test_invalid_options_are_rejected_before_output_is_written(tmp_path, options, capsys):
    assert main(["simulate", str(DEMO_MESH), "--out", str(tmp_path / "set"), *SMALL_DATASET_OPTIONS, *options]) == 2
    assert capsys.readouterr().err.startswith("robust-perception: ")
    assert not (tmp_path / "set").exists()


def test_non_empty_output_directory_is_not_modified(tmp_path, capsys):
    (tmp_path / "groups.json").write_text("original")
    assert main(["simulate", str(DEMO_MESH), "--out", str(tmp_path), *SMALL_DATASET_OPTIONS]) == 2
    assert "in use" in capsys.readouterr().err
    assert (tmp_path / "groups.json").read_text() == "original"


@pytest.mark.parametrize("renderer", ["raster", "path-traced"])
def test_depth_and_camera_poses_agree_with_the_ground_truth(tmp_path, renderer):
    box = trimesh.creation.box([60, 40, 25]).apply_translation([90, 0, 5])
    box.export(tmp_path / "box.stl")
    options = ["--units", "mm", "--size", "240", "180", "--images", "2", "--layouts", "single", "--samples", "1"]
    options += ["--renderer", renderer, "--depth", "--views", "2", "--finish", "matte"]
    assert main(["simulate", str(tmp_path / "box.stl"), "--out", str(tmp_path / "set"), *options]) == 0
    dataset = Dataset(tmp_path / "set")
    assert dataset.read_groups() == {"single": {101, 1101}}
    assert len(dataset.targets) == 4
    surface_distances_mm = []
    for target in dataset.targets:
        first_view, second_view = load_views(dataset, target, view_count=2, use_depth=True)
        (instance,) = dataset.read_instances(target)
        (second_instance,) = dataset.read_instances(target._replace(im_id=1 - target.im_id))
        assert (second_view.world_from_camera @ second_instance.pose).matrix == pytest.approx(
            instance.pose.matrix, abs=1e-6
        )
        assert np.degrees(np.arccos(second_view.world_from_camera.rotation[2, 2])) > 14

        # The valid depth pixels near the projection of the box's center lie on its surface.
        camera = first_view.camera
        column, row = np.rint(camera.project(instance.pose.apply(box.centroid / 1000))).astype(int).ravel()
        rows, columns = np.mgrid[row - 3 : row + 4, column - 3 : column + 4].reshape(2, -1)
        depths = first_view.depth[rows, columns]
        rays = np.column_stack([columns, rows, np.ones(len(rows))]) @ np.linalg.inv(camera.matrix).T
        points_mm = 1000 * instance.pose.inverse().apply((rays * depths[:, None])[depths > 0]) - box.centroid
        surface_distances_mm.extend(np.abs((np.abs(points_mm) - box.extents / 2).max(1)))
    assert len(surface_distances_mm) >= 2 * 49  # The path-traced sensors have holes.
    assert np.median(surface_distances_mm) < 2
