import json

from robust_perception.evaluation.dataset import Target
from robust_perception.evaluation.result_files import write_json_lines
from robust_perception.results import Result


def test_json_line_is_bop_target_keys_followed_by_result_keys(tmp_path):
    result = Result((), seconds=0.05)
    write_json_lines({Target(1, 2, 3): result}, tmp_path / "results.jsonl")
    record = json.loads((tmp_path / "results.jsonl").read_text())
    assert list(record.items())[:3] == [("scene_id", 1), ("im_id", 2), ("obj_id", 3)]
    assert list(record)[3:] == list(result.to_json())
