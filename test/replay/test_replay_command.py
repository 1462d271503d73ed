import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter, defaultdict
from xml.etree import ElementTree

import numpy as np
import pytest
from mcap.reader import make_reader
from rosbags.highlevel import AnyReader
from workcell_fixtures import (
    CAMERA_FRAME_ID,
    SECOND_NS,
    START_NS,
    compute_normalized_error,
    get_ground_truth_poses,
    make_camera_entries,
    parse_pose,
    render_empty_image,
    render_image,
    write_bag,
)

from robust_perception.cli.main import main
from robust_perception.recognizer import Recognizer
from robust_perception.workcell.topics import IMAGE_TYPE

SPECIAL_CHARACTER_NAME = "<b>&=1+1 é"


@pytest.fixture(scope="module")
def bag_path(tmp_path_factory):
    """A bag with four frames: parts, a truncated message, an empty bin, parts."""
    entries = make_camera_entries([render_image(), render_image(), render_empty_image(), render_image()])
    entries[2] = (*entries[2][:3], b"\x00\x01\x00\x00cut")
    assert entries[2][1] == IMAGE_TYPE
    return write_bag(tmp_path_factory.mktemp("bags") / SPECIAL_CHARACTER_NAME, entries)


@pytest.fixture
def two_bag_paths(bag_path, tmp_path):
    return bag_path, write_bag(tmp_path / "second", make_camera_entries([render_image()], compressed=True))


@pytest.fixture
def run_replay(demo_model_path, capsys):
    """Run `replay` in this process, and return its exit status, frame records and standard error."""

    def run_replay(*arguments):
        exit_status = main(["replay", *map(str, arguments), "--model", str(demo_model_path)])
        stdout, stderr = capsys.readouterr()
        return exit_status, [json.loads(line) for line in stdout.splitlines()], stderr

    return run_replay


@pytest.fixture
def run_replay_subprocess(demo_model, demo_model_path, tmp_path):
    """Run `replay` in a new process, which loads cached kernels: newly compiled ones can round differently."""
    Recognizer([demo_model]).warm_up()

    def run_replay_subprocess(*arguments):
        script = "import sys; from robust_perception.cli.main import main; main(); assert 'rclpy' not in sys.modules"
        command = [sys.executable, "-c", script, "replay", *arguments, "--model", demo_model_path]
        stdout = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
        return strip_timing(map(json.loads, stdout.splitlines()))

    return run_replay_subprocess


def strip_timing(records):
    return [{**record, "seconds": 0} for record in records]


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def test_replay_prints_one_record_per_frame(bag_path, run_replay):
    exit_status, records, _ = run_replay(bag_path)
    assert exit_status == 0
    assert [record["stamp"] for record in records] == [START_NS + index * SECOND_NS // 10 for index in range(4)]
    assert [record["light"] for record in records] == ["green", "red", "red", "green"]
    assert [record["reasons"][0]["code"] for record in records[1:3]] == ["fault", "nothing_found"]
    green_poses = [parse_pose(detection) for detection in records[0]["detections"] if detection["light"] == "green"]
    assert max(compute_normalized_error(pose, get_ground_truth_poses()) for pose in green_poses) < 0.1


def test_replay_is_deterministic_and_does_not_import_ros(bag_path, run_replay_subprocess):
    records = run_replay_subprocess(bag_path)
    assert len(records) == 4
    assert records == run_replay_subprocess(bag_path)


def test_expect_option_reports_the_frames_that_differ(bag_path, run_replay, tmp_path):
    _, records, _ = run_replay(bag_path)
    records[0]["detections"].reverse()
    records[0]["detections"][0]["position"][0] += 0.0005
    exit_status, _, _ = run_replay(bag_path, "--expect", write_records(tmp_path / "equivalent.jsonl", records))
    assert exit_status == 0

    records[3]["detections"][0]["position"][2] += 0.003
    records[2]["light"] = "yellow"
    records[1]["stamp"] = 7
    expected_path = write_records(tmp_path / "different.jsonl", records)
    junit_path = tmp_path / "ci" / "replay.xml"
    exit_status, _, stderr = run_replay(bag_path, "--expect", expected_path, "--junit", junit_path)
    assert exit_status == 1
    assert re.findall(r"frame (\d) \(", stderr) == ["1", "2", "3"]
    assert "moved by 3.00 mm" in stderr
    assert "yellow became red (nothing_found)" in stderr
    assert "7 is missing" in stderr
    suite = ElementTree.parse(junit_path).find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("1", "1", "0")
    assert suite.find("testcase").get("name") == str(bag_path)
    assert "frame 3" in suite.find("testcase/failure").text


@pytest.mark.parametrize("text", ["", "{}\n", "not json\n", "[1]\n", '{"stamp": 1, "light": "red", "reasons": []}\n'])
def test_invalid_expect_file_is_rejected(bag_path, run_replay, tmp_path, text):
    (tmp_path / "earlier.jsonl").write_text(text)
    exit_status, records, stderr = run_replay(bag_path, "--expect", tmp_path / "earlier.jsonl")
    assert exit_status == 2
    assert records == []
    assert "earlier.jsonl" in stderr


def test_record_option_writes_a_self_describing_bag_and_does_not_overwrite(bag_path, run_replay, tmp_path):
    output_path = tmp_path / "output"
    _, records, _ = run_replay(bag_path, "--record", output_path, "--record-overlay")
    messages_by_topic = defaultdict(list)
    with AnyReader([output_path]) as reader:  # Like Foxglove, it uses only the message definitions in the bag.
        for connection, _, data in reader.messages():
            messages_by_topic[connection.topic.split("/")[-1]].append(reader.deserialize(data, connection.msgtype))
    expected_counts = {"pose": 2, "poses": 4, "detections": 4, "candidates": 4, "status": 4, "markers": 4, "overlay": 3}
    expected_counts |= {"grasps": 4, "next_view": sum("next_view" in record for record in records)}
    assert Counter({topic: len(messages) for topic, messages in messages_by_topic.items()}) == Counter(expected_counts)
    recorded_detection = messages_by_topic["detections"][0].detections[0]
    printed_detection = records[0]["detections"][0]
    assert recorded_detection.header.frame_id == CAMERA_FRAME_ID
    assert recorded_detection.id == str(printed_detection["id"])
    assert recorded_detection.results[0].pose.covariance.tolist() == printed_detection["covariance"]
    assert [message.status[0].level for message in messages_by_topic["status"]] == [0, 2, 2, 0]
    with (output_path / "output.mcap").open("rb") as file:
        assert len(list(make_reader(file, validate_crcs=True).iter_messages())) == sum(expected_counts.values())

    exit_status, _, stderr = run_replay(bag_path, "--record", output_path)
    assert exit_status == 2
    assert "exists" in stderr


def test_record_option_writes_the_next_view_of_yellow_frames(bag_path, run_replay, tmp_path):
    _, records, _ = run_replay(bag_path, "--record", tmp_path / "output", "--tolerance-mm", 0.01)
    assert ["next_view" in record for record in records] == [True, False, False, True]
    with AnyReader([tmp_path / "output"]) as reader:
        assert [info.msgcount for topic, info in reader.topics.items() if topic.endswith("/next_view")] == [2]


def test_sigterm_leaves_a_complete_output_bag(demo_model_path, tmp_path):
    """The unread output pipe fills up, so the replay cannot end before the signal."""
    frame_count = 1000
    input_path = write_bag(tmp_path / "input", make_camera_entries([np.zeros((4, 6), np.uint8)] * frame_count))
    command = [sys.executable, "-m", "robust_perception.cli", "replay", input_path, "--model", demo_model_path]
    with subprocess.Popen([*command, "--record", tmp_path / "output"], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        printed_count = 1 + len(process.stdout.readlines())
    assert process.returncode == -signal.SIGTERM
    with AnyReader([tmp_path / "output"]) as reader:
        assert printed_count <= reader.topics["/recognizer/status"].msgcount < frame_count


def test_truncated_mcap_gives_its_readable_frames_and_exit_status_2(run_replay, tmp_path):
    images = [np.zeros_like(render_image())] * 19 + [render_image()]
    bag_directory = write_bag(tmp_path / "truncated", make_camera_entries(images))
    (bag_directory / "metadata.yaml").unlink()
    mcap_path = bag_directory / "truncated.mcap"
    os.truncate(mcap_path, mcap_path.stat().st_size * 6 // 10)
    exit_status, records, stderr = run_replay(bag_directory, "--junit", tmp_path / "junit.xml")
    assert exit_status == 2
    assert 8 <= len(records) <= 12
    assert f"stopped after the message of {records[-1]['stamp'] / SECOND_NS:.3f} s" in stderr
    assert ElementTree.parse(tmp_path / "junit.xml").find("testsuite").get("errors") == "1"


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_html_report_renders_in_a_browser(bag_path, run_replay, tmp_path):
    run_replay(bag_path, "--report", tmp_path / "report")
    script = "onload = () => document.title = JSON.stringify([...document.images].map(image => image.naturalWidth))"
    page_path = tmp_path / "report" / "index.html"
    page_path.write_text(page_path.read_text("utf-8") + f"<script>{script}</script>", "utf-8")
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = ["chromium", *options, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page_path.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    assert "<title>[1100,520,520,520]</title>" in dom
    assert "&lt;b&gt;&amp;=1+1 é" in dom
    assert "<b>" not in dom
    assert "<td>bad_image</td>" in dom


def test_local_processes_match_serial_replay(two_bag_paths, run_replay, run_replay_subprocess, tmp_path):
    serial_records = run_replay_subprocess(*two_bag_paths, "--jobs", "1", "--threads", "1")
    output_path = tmp_path / "output"
    exit_status, parallel_records, stderr = run_replay(
        *two_bag_paths, tmp_path / "missing", "--jobs", 2, "--threads", 1, "--record", output_path
    )
    assert exit_status == 2
    assert "missing" in stderr
    assert len(serial_records) == 5
    assert strip_timing(parallel_records) == serial_records
    assert sorted(path.name for path in output_path.iterdir()) == [f"0_{SPECIAL_CHARACTER_NAME}", "1_second"]


def test_dask_cluster_matches_serial_replay(two_bag_paths, run_replay, run_replay_subprocess, tmp_path):
    distributed = pytest.importorskip("distributed")
    serial_records = run_replay_subprocess(*two_bag_paths, "--jobs", "1", "--threads", "1")
    expected_path = write_records(tmp_path / "serial.jsonl", serial_records)
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path,
    ) as cluster:
        exit_status, cluster_records, _ = run_replay(
            *two_bag_paths, "--scheduler", cluster.scheduler_address, "--expect", expected_path
        )
    assert exit_status == 0
    assert strip_timing(cluster_records) == serial_records
