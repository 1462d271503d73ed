import io
import resource
import stat

import cv2
import numpy as np
import pytest
from PIL import Image

from robust_perception.cli.main import main
from robust_perception.cli.overlay_files import OverlayWriter
from robust_perception.errors import InputError
from robust_perception.output_files import MODEL_SIGNATURE, PAGE_SIGNATURE, sign_png, validate_outputs, write_output
from robust_perception.visualization.html import write_page

IMAGE = np.arange(24, dtype=np.uint8).reshape(4, 6)


def test_failed_write_keeps_the_previous_file(tmp_path):
    """RLIMIT_FSIZE fails the write part-way, as a full disk does."""
    path = tmp_path / "report.xml"
    path.write_text("previous")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(InputError, match="report.xml cannot be written"):
            write_output(path, bytes(5000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_text() == "previous"
    assert list(tmp_path.iterdir()) == [path]


def test_write_keeps_a_symbolic_link_and_the_file_mode(tmp_path):
    target_path = tmp_path / "target"
    target_path.touch(0o600)
    (tmp_path / "link").symlink_to(target_path)
    write_output(tmp_path / "link", "é")
    assert target_path.read_bytes() == b"\xc3\xa9"
    assert stat.S_IMODE(target_path.stat().st_mode) == 0o600


def test_signed_png_is_valid():
    image = Image.open(io.BytesIO(sign_png(cv2.imencode(".png", IMAGE)[1].tobytes())))
    assert image.text == {"Software": "robust-perception"}
    assert np.array_equal(image, IMAGE)


def test_earlier_outputs_may_be_replaced_unless_they_are_inputs(demo_model_path, tmp_path):
    write_page(tmp_path / "page.html", "Title", [])
    for path, signature in [(tmp_path / "page.html", PAGE_SIGNATURE), (demo_model_path, MODEL_SIGNATURE)]:
        validate_outputs("--out", [path], [], signature)
        with pytest.raises(InputError, match="one of the inputs"):
            validate_outputs("--out", [path], [path], signature)


def test_overlays_replace_only_earlier_overlays(tmp_path):
    for name in ("a.png", "a-2.png"):
        (tmp_path / name).write_text("photo")
    for _ in range(2):
        OverlayWriter(tmp_path, [tmp_path / "a.png"]).write("a", IMAGE)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a-2.png", "a-3.png", "a.png"]
    assert (tmp_path / "a-2.png").read_text() == "photo"
    assert np.array_equal(cv2.imread(str(tmp_path / "a-3.png"), cv2.IMREAD_UNCHANGED), IMAGE)


@pytest.mark.parametrize(
    "command, file_name",
    [
        ("replay . --model MODEL --junit bag_0.mcap", "bag_0.mcap"),
        ("replay . --model MODEL --junit metadata.yaml", "metadata.yaml"),
        ("replay . --model MODEL --report .", "index.html"),
        ("plan MODEL --out notes.html", "notes.html"),
        ("demo --out .", "overlay_1.png"),
        ("experiment views --out .", "views.csv"),
    ],
)
def test_commands_do_not_overwrite_unrelated_files(command, file_name, demo_model_path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / file_name).write_text("user data")
    assert main([str(demo_model_path) if word == "MODEL" else word for word in command.split()]) == 2
    assert f"{file_name} exists and is not an earlier output" in capsys.readouterr().err
    assert (tmp_path / file_name).read_text() == "user data"
