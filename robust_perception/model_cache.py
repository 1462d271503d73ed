"""Store trained models on disk, so that a part is trained once."""

import hashlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.jit.cache import compute_source_digest, get_cache_directory
from robust_perception.prediction.model import Model
from robust_perception.prediction.model_file import load_model, save_model
from robust_perception.sensors.scale_validation import validate_part_scale
from robust_perception.settings import TrainingSettings
from robust_perception.training import ProgressCallback, train


def get_cache_path(part: Part, camera: Camera, settings: TrainingSettings, directory: str = "") -> Path:
    """Return a path named by the hash of the training inputs and code. An empty `directory` means the user's cache."""
    digest = hashlib.sha256(repr((part.name, camera.width, camera.height, round(camera.focal), settings)).encode())
    digest.update(compute_source_digest("robust_perception.training").encode())
    for array in (part.vertices, part.faces, part.centre, part.colours, part.symmetry.rotations, part.symmetry.axis):
        digest.update(b"" if array is None else array.tobytes())
    cache_directory = Path(directory).expanduser() if directory else get_cache_directory() / "models"
    return cache_directory / f"{digest.hexdigest()[:24]}.model"


def load_or_train_model(
    part: Part,
    camera: Camera,
    settings: TrainingSettings,
    directory: str = "",
    progress: ProgressCallback | None = None,
) -> Model:
    """Load the model at `get_cache_path`, or train and store it if that file is missing or corrupt.

    If `directory` is not writable, the model is returned without being stored.
    """
    validate_part_scale(part, camera, settings)
    path = get_cache_path(part, camera, settings, directory)
    model = _load_cached_model(path)
    if model is None:
        model = train(part, camera, settings, progress)
        with suppress(InputError, OSError):
            _store_model(model, path)
    return model


def load_or_train_named_model(part: Part, camera: Camera, settings: TrainingSettings, directory: Path) -> Model:
    """Load `directory`/NAME.model if it has this mesh, focal length and `settings`, whichever release wrote it.

    Otherwise train a model and replace the file. A write error is raised.
    """
    validate_part_scale(part, camera, settings)
    path = directory / f"{part.name}.model"
    model = _load_cached_model(path)
    if model is None or not _is_trained_for(model, part, camera, settings):
        model = train(part, camera, settings)
        _store_model(model, path)
    return model


def _load_cached_model(path: Path) -> Model | None:
    """Return None if the file is missing or invalid."""
    try:
        return load_model(path)
    except InputError:
        return None


def _store_model(model: Model, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    save_model(model, path)


def _is_trained_for(model: Model, part: Part, camera: Camera, settings: TrainingSettings) -> bool:
    return (
        np.array_equal(model.part.faces, part.faces)
        and np.array_equal(model.part.vertices, part.vertices)
        and np.allclose(model.part.centre, part.centre)
        and model.settings == settings
        and model.focal == camera.focal
    )
