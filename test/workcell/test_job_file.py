import pytest

from robust_perception.errors import InputError
from robust_perception.workcell.configuration import Configuration
from robust_perception.workcell.job import read_job


def test_job_replaces_the_part_and_resolves_paths_from_its_directory(tmp_path):
    (tmp_path / "job.yaml").write_text("models: [nut.model]\ngripper: /grippers/cup.yaml\ntolerance_mm: 2\n")
    base = Configuration().with_values({"mesh": "old.stl", "tolerance_point": [0, 0, 1], "threads": 2})
    configuration = base.with_values(read_job(str(tmp_path / "job.yaml")))
    assert (configuration.node.models, configuration.node.mesh) == ((str(tmp_path / "nut.model"),), "")
    assert configuration.cell.gripper == "/grippers/cup.yaml"
    search = configuration.search
    assert (search.tolerance_mm, search.tolerance_point, search.threads) == (2, None, 2)


@pytest.mark.parametrize(
    "text, expected_message",
    [("target_frame: base", "cannot be part of a job"), ("griper: a", "'gripper'"), ("models: a.model", "a list")],
)
def test_invalid_job_is_rejected(tmp_path, text, expected_message):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        read_job(str(tmp_path / "job.yaml"))
