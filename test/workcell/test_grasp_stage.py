import pytest

from robust_perception.errors import InputError
from robust_perception.workcell.configuration import CellSettings
from robust_perception.workcell.grasp_stage import GraspStage


def test_bin_in_the_camera_frame_is_rejected_with_a_target_frame(tmp_path):
    path = tmp_path / "bin.yaml"
    path.write_text("frame: camera\nposition: [0, 0, 0.5]\norientation: [1, 0, 0, 0]\nsize: [0.3, 0.2]\nheight: 0.1\n")
    stage = GraspStage([])
    stage.load_files(CellSettings(bin=str(path)))
    with pytest.raises(InputError, match="--camera-pose"):
        stage.load_files(CellSettings(bin=str(path), target_frame="base"))
