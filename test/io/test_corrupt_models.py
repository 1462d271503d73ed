"""Loading any bytes as a model file gives a working model or an InputError."""

import io
import json
import pickle
import zipfile

import numpy as np
import pytest

from robust_perception.errors import InputError
from robust_perception.prediction.model_file import load_model
from robust_perception.recognizer import Recognizer
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.parts import DEMO_DISTANCE, demo_camera, demo_part


@pytest.fixture(scope="module")
def arrays(demo_model_path):
    with np.load(demo_model_path) as archive:
        return dict(archive)


def save_arrays(directory, arrays):
    np.savez(directory / "model.npz", **arrays)
    return directory / "model.npz"


def test_truncated_and_unrelated_files_are_rejected(demo_model_path, tmp_path):
    contents = demo_model_path.read_bytes()
    for data in (
        b"",
        contents[:10],
        contents[: len(contents) // 2],
        contents[:-30],
        np.random.default_rng(0).bytes(999),
        b"a: 1",
    ):
        (tmp_path / "model").write_bytes(data)
        with pytest.raises(InputError):
            load_model(tmp_path / "model")


def test_newer_format_is_rejected(arrays, tmp_path):
    header = json.dumps({**json.loads(arrays["header"].tobytes()), "version": 999})
    with pytest.raises(InputError, match="version 999"):
        load_model(save_arrays(tmp_path, {**arrays, "header": np.frombuffer(header.encode(), np.uint8)}))


def test_pickles_are_not_executed(arrays, tmp_path):
    class UnpickleMarker:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "pickle").write_bytes(pickle.dumps(UnpickleMarker()))
    for path in (
        tmp_path / "pickle",
        save_arrays(tmp_path, {**arrays, "header": np.array([UnpickleMarker()], object)}),
    ):
        with pytest.raises(InputError):
            load_model(path)
    assert not (tmp_path / "ran").exists()


def test_uncompressed_size_over_the_limit_is_rejected_before_reading(tmp_path):
    with zipfile.ZipFile(tmp_path / "model", "w") as archive:
        archive.writestr("header.npy", b"")
        archive.getinfo("header.npy").file_size = 2 * 10**9
    with pytest.raises(InputError, match="limit"):
        load_model(tmp_path / "model")


def test_array_header_with_a_huge_shape_is_rejected(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**14,)})
    with zipfile.ZipFile(tmp_path / "model", "w") as archive:
        archive.writestr("header.npy", header.getvalue())
    with pytest.raises(InputError):
        load_model(tmp_path / "model")


def generate_corruptions(array):
    """Yield the array truncated, and filled with values that would cause out-of-bounds accesses."""
    if array.ndim and len(array):
        yield array[: len(array) // 2]
    if array.dtype.kind == "f":
        yield from (np.full_like(array, value) for value in (np.nan, 1e30, 0))
    elif array.dtype.kind == "i":
        yield from (np.full_like(array, value) for value in (-7, np.iinfo(array.dtype).max))


def test_corrupt_arrays_are_rejected_or_harmless(arrays, tmp_path):
    camera = demo_camera().crop(200, 120, 240, 240)
    image = SimulatedBin([demo_part()], camera, DEMO_DISTANCE, 1, layout="spread").photograph()
    rejected_count = 0
    failures = []
    for name, array in arrays.items():
        for corrupt_array in generate_corruptions(array):
            try:
                recognizer = Recognizer([load_model(save_arrays(tmp_path, {**arrays, name: corrupt_array}))])
                json.dumps(recognizer.recognize(image, camera).to_json(), allow_nan=False)
            except InputError:
                rejected_count += 1
            except Exception as error:
                failures.append(f"{name} {corrupt_array.shape} = {corrupt_array.ravel()[:1]}: {error!r}")
    assert not failures, failures
    assert rejected_count > len(arrays)
