"""Find CAD parts in images and depth, with a covariance and a light for each pose."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from robust_perception.errors import InputError as InputError
    from robust_perception.geometry.camera import Camera as Camera
    from robust_perception.geometry.part import Part as Part
    from robust_perception.geometry.pose import Pose as Pose
    from robust_perception.geometry.symmetry import DeclaredSymmetry as DeclaredSymmetry
    from robust_perception.io.cad import load_part as load_part
    from robust_perception.io.calibration import load_camera as load_camera
    from robust_perception.io.depth import read_depth as read_depth
    from robust_perception.io.images import read_image as read_image
    from robust_perception.prediction.model import Model as Model
    from robust_perception.prediction.model_file import load_model as load_model
    from robust_perception.prediction.model_file import save_model as save_model
    from robust_perception.recognizer import Recognizer as Recognizer
    from robust_perception.results import Detection as Detection
    from robust_perception.results import Grasp as Grasp
    from robust_perception.results import Reason as Reason
    from robust_perception.results import Result as Result
    from robust_perception.results import Rival as Rival
    from robust_perception.sensors.view import View as View
    from robust_perception.settings import Settings as Settings
    from robust_perception.settings import TrainingSettings as TrainingSettings
    from robust_perception.training import train as train

# Each name is imported on first use, so that `--help` and the launch file don't wait for numba.
_EXPORTS_BY_MODULE = {
    "errors": ("InputError",),
    "geometry.camera": ("Camera",),
    "geometry.part": ("Part",),
    "geometry.pose": ("Pose",),
    "geometry.symmetry": ("DeclaredSymmetry",),
    "io.cad": ("load_part",),
    "io.calibration": ("load_camera",),
    "io.depth": ("read_depth",),
    "io.images": ("read_image",),
    "prediction.model": ("Model",),
    "prediction.model_file": ("load_model", "save_model"),
    "recognizer": ("Recognizer",),
    "results": ("Detection", "Grasp", "Reason", "Result", "Rival"),
    "sensors.view": ("View",),
    "settings": ("Settings", "TrainingSettings"),
    "training": ("train",),
}
if not TYPE_CHECKING:  # a type checker cannot read a computed list, and takes the imports above
    __all__ = sorted(name for names in _EXPORTS_BY_MODULE.values() for name in names)


def __dir__() -> list[str]:
    return list(globals()["__all__"])


def __getattr__(name: str) -> Any:
    for module_name, names in _EXPORTS_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module_name}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
