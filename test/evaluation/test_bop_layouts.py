"""The layouts of published BOP datasets, and the views of a target."""

import json

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from robust_perception.errors import InputError
from robust_perception.evaluation.dataset import Dataset, ModelInfo, Target
from robust_perception.evaluation.views import load_views

IMAGE_IDS = (0, 4, 10)
WORLD_POINT_MM = np.array([10.0, 20.0, 30.0])


def write_scene(directory, suffix="", modality="rgb", seed=0, has_depth=True):
    """Write one sensor's files. A pixel's value is 100 * seed + im_id, and part 2 is at WORLD_POINT_MM."""
    cameras = {}
    ground_truth = {}
    for im_id in IMAGE_IDS:
        value = 100 * seed + im_id
        for name in [modality, "depth"][: 1 + has_depth]:
            (directory / f"{name}{suffix}").mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(directory / f"{name}{suffix}/{im_id:06d}.tif"), np.full((6, 8), value, np.uint16))
        rotation = Rotation.random(random_state=value)
        translation = [value, -5, 600]
        matrix = rotation.as_matrix().ravel().tolist()
        cameras[im_id] = {"cam_K": [9, 0, 4, 0, 9, 3, 0, 0, 1], "depth_scale": 0.1}
        cameras[im_id] |= {"cam_R_w2c": matrix, "cam_t_w2c": translation}
        position = rotation.apply(WORLD_POINT_MM) + translation
        ground_truth[im_id] = [{"obj_id": 2, "cam_R_m2c": matrix, "cam_t_m2c": position.tolist()}]
    (directory / f"scene_camera{suffix}.json").write_text(json.dumps(cameras))
    (directory / f"scene_gt{suffix}.json").write_text(json.dumps(ground_truth))


@pytest.fixture
def root(tmp_path):
    (tmp_path / "models_cad").mkdir()
    for obj_id in (2, 5):
        (tmp_path / f"models_cad/obj_{obj_id:06d}.ply").touch()
    (tmp_path / "test_targets_bop24.json").write_text('[{"scene_id": 1, "im_id": 4}]')
    return tmp_path


def test_split_models_and_targets_are_selected_as_in_bop(root):
    for seed, split in enumerate(("test_primesense", "test_kinect", "val_primesense")):
        write_scene(root / split / "000001", seed=seed)
    dataset = Dataset(root)
    assert dataset.targets == [(1, 4, 2), (1, 4, 5)]
    assert dataset.get_mesh_path(5).exists()
    assert dataset.load_view(dataset.targets[0])[0].max() == 4
    assert Dataset(root, "test_kinect").load_view(dataset.targets[0])[0].max() == 104
    assert Dataset(root, "val").targets == [(1, im_id, 2) for im_id in IMAGE_IDS]
    (root / "test_targets_bop19.json").write_text('[{"scene_id": 1, "im_id": 0, "obj_id": 2}]')
    assert Dataset(root).targets == [(1, 0, 2)]
    assert Dataset(root, targets_path=root / "test_targets_bop24.json").targets == dataset.targets
    with pytest.raises(InputError, match="test_kinect"):
        Dataset(root, "train")


def test_views_are_cyclic_and_relative_to_the_target_camera(root):
    write_scene(root / "test/000001")
    dataset = Dataset(root)
    views = load_views(dataset, Target(1, 4, 2), 5, use_depth=True)
    assert [view.image.max() for view in views] == [4, 10, 0]
    assert [view.depth.max() for view in views] == pytest.approx([4e-4, 10e-4, 0])
    assert [view.pose_sigma_mm for view in views] == pytest.approx([0, 0.5 * 2**0.5, 0.5 * 2**0.5])
    assert [view.pose_sigma_deg for view in views] == pytest.approx([0, 0.05 * 2**0.5, 0.05 * 2**0.5])
    poses = [dataset.read_instances(Target(1, im_id, 2))[0].pose for im_id in (4, 10, 0)]
    for view, pose in zip(views, poses, strict=True):
        assert (view.world_from_camera @ pose).matrix == pytest.approx(poses[0].matrix)
    assert load_views(dataset, Target(1, 4, 2))[0].depth is None


def test_sensors_of_a_multi_camera_dataset_are_selected_and_fused(root):
    write_scene(root / "test/000001", "_3dlong", "gray")
    write_scene(root / "test/000001", "_cam0", "gray", seed=1, has_depth=False)
    target = Target(1, 4, 2)
    (reference_instance,) = Dataset(root).read_instances(target)
    (other_instance,) = Dataset(root, sensors=["cam0"]).read_instances(target)
    views = load_views(Dataset(root, sensors=["3dlong", "cam0"]), target, use_depth=True)
    assert [(view.image.max(), view.depth is None) for view in views] == [(4, False), (104, True)]
    assert (views[1].world_from_camera @ other_instance.pose).matrix == pytest.approx(reference_instance.pose.matrix)
    with pytest.raises(InputError, match="'3dlong', 'cam0'"):
        Dataset(root, sensors=["cam7"])


def test_listed_symmetries_become_declared_ones():
    symmetries = np.tile(np.eye(4), (5, 1, 1))
    rotation_vectors_deg = [[0, 0, 72], [0, 0, 144], [0, 0, -144], [180, 0, 0]]
    symmetries[1:, :3, :3] = Rotation.from_rotvec(rotation_vectors_deg, degrees=True).as_matrix()
    declared = ModelInfo(0.1, symmetries, np.array([0.0, 0.0, 1.0]), np.zeros(3)).list_declared_symmetries()
    assert [each.order for each in declared] == [0, 5, 2]
    assert np.abs([each.direction for each in declared]) == pytest.approx(np.eye(3)[[2, 2, 0]])
