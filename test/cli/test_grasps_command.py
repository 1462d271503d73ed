from pathlib import Path

import solids

from robust_perception.cli.main import main

GRIPPER_PATH = Path(__file__).parents[2] / "config" / "gripper.yaml"


def run_grasps(tmp_path, size_mm):
    solids.make_box(size_mm).export(tmp_path / "block.stl")
    arguments = [tmp_path / "block.stl", "--units", "mm", "--gripper", GRIPPER_PATH, "--out", tmp_path / "page.html"]
    return main(["grasps", *map(str, arguments)])


def test_page_shows_grasps_across_each_side(tmp_path, capsys):
    assert run_grasps(tmp_path, (60, 30, 20)) == 0
    assert "In 100% of its orientations" in capsys.readouterr().out
    page = (tmp_path / "page.html").read_text()
    assert page.count("<img") == 24
    assert all(f"outside, {width}.0 mm" in page for width in (60, 30, 20))


def test_part_without_grasps_gives_exit_status_1(tmp_path, capsys):
    assert run_grasps(tmp_path, (160, 130, 120)) == 1
    assert "fits nowhere" in capsys.readouterr().out


def test_unrelated_file_is_not_overwritten(tmp_path):
    (tmp_path / "page.html").write_text("notes")
    assert run_grasps(tmp_path, (60, 30, 20)) == 2
    assert (tmp_path / "page.html").read_text() == "notes"
