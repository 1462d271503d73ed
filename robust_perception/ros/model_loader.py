"""Builds a Recognizer on a background thread: from model files, or by training on a mesh with the first calibration."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.symmetry import parse_declared_symmetries
from robust_perception.io.cad import load_part
from robust_perception.model_cache import get_cache_path, load_or_train_model
from robust_perception.prediction.model import Model
from robust_perception.prediction.model_file import load_model
from robust_perception.recognizer import Recognizer
from robust_perception.settings import TrainingSettings
from robust_perception.workcell.configuration import Configuration
from robust_perception.workcell.grasp_stage import GraspStage
from robust_perception.workcell.optical_frames import parse_camera_info
from robust_perception.workcell.report import FrameRejectedError


class ModelLoader:
    """The constructor reads the files, so that invalid ones fail at start-up. `recognizer` is None until ready."""

    def __init__(self, configuration: Configuration, log: Callable[[str], None]) -> None:
        self.recognizer: Recognizer | None = None
        self._configuration = configuration
        self._log = log
        self._not_ready_reason = FrameRejectedError("not_ready", "loading", "The model is loading.")
        self._training_camera: Camera | None = None
        self._thread: threading.Thread | None = None
        self._is_cancelled = False
        settings = configuration.node
        if bool(settings.models) == bool(settings.mesh):
            raise InputError("Give either `models`, or `mesh` with `units`, `distance_min` and `distance_max`.")
        if settings.models:
            models = [load_model(Path(path).expanduser()) for path in settings.models]
            self.parts = [model.part for model in models]
        else:
            if not (settings.distance_min and settings.distance_max):
                raise InputError(
                    "`mesh` requires `distance_min` and `distance_max`: metres from the camera to the part."
                )
            self._training_settings = TrainingSettings(
                settings.distance_min, settings.distance_max, max_tilt_deg=settings.max_tilt_deg
            )
            declared_symmetries = parse_declared_symmetries(settings.symmetry)
            self.parts = [load_part(Path(settings.mesh).expanduser(), settings.units, declared_symmetries)]
        self.grasp_stage = GraspStage(self.parts)
        self.grasp_stage.load_files(configuration.cell)
        if settings.models:
            self._start_thread(Recognizer(models, configuration.search))

    def get_not_ready_reason(self, camera_info: Any) -> FrameRejectedError | None:
        """Return the reason why no frame can be searched with the latest CameraInfo, or None if one can."""
        try:
            parse_camera_info(camera_info, self._configuration.cell.rectified)
        except FrameRejectedError as error:
            return error
        return None if self.recognizer else self._not_ready_reason

    def start_training_if_needed(self, camera_info: Any) -> None:
        """Train for this calibration, unless a model exists, training is running or this calibration just failed."""
        if self.recognizer or self._configuration.node.models or (self._thread and self._thread.is_alive()):
            return
        try:
            camera = parse_camera_info(camera_info, self._configuration.cell.rectified)
        except FrameRejectedError:
            return
        if camera != self._training_camera:
            self._training_camera = camera
            self._start_thread(camera)

    def cancel(self) -> None:
        self._is_cancelled = True

    def _start_thread(self, source: Recognizer | Camera) -> None:
        self._thread = threading.Thread(
            target=self._prepare_recognizer, args=(source,), name="model_loader", daemon=True
        )
        self._thread.start()

    def _prepare_recognizer(self, source: Recognizer | Camera) -> None:
        """Warm up a recognizer. If `source` is a camera, train the model for it first."""
        try:
            if isinstance(source, Camera):
                source = Recognizer([self._train_model(source)], self._configuration.search)
            self._set_status("not_ready", "loading", "Loading the kernels. The first compilation takes a minute.")
            source.warm_up(self._configuration.cell.use_depth)
            self.grasp_stage.prepare_planner()
        except Exception as error:  # An exception on this thread would otherwise reach no caller.
            self._set_status("fault", "training_failed", f"No model could be prepared. {error}")
        else:
            self.recognizer = source
            self._log("Ready.")

    def _train_model(self, camera: Camera) -> Model:
        part = self.parts[0]
        cache_directory = self._configuration.node.model_cache
        path = get_cache_path(part, camera, self._training_settings, cache_directory)
        self._set_status("not_ready", "training", f"Training {part.name}, unless its model is cached in {path}")
        return load_or_train_model(part, camera, self._training_settings, cache_directory, self._on_progress)

    def _on_progress(self, completed_count: int, total_count: int) -> None:
        if self._is_cancelled:
            raise CancelledError
        message = f"Training {self.parts[0].name}: {completed_count / total_count:.0%} done."
        self._not_ready_reason = FrameRejectedError("not_ready", "training", message)

    def _set_status(self, kind: str, code: str, message: str) -> None:
        self._not_ready_reason = FrameRejectedError(kind, code, message)
        if not self._is_cancelled:
            self._log(message)
