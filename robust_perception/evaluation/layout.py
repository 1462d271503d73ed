"""The directories and sensors of a dataset in BOP layout."""

from collections.abc import Sequence
from pathlib import Path

from robust_perception.errors import InputError

# The sensors in whose frames BOP scores XYZ-IBD, IPD and ITODD, in order of precedence: XYZ-IBD also has a Photoneo.
REFERENCE_SENSORS = ("xyz", "photoneo", "3dlong")
REFERENCE_SPLIT_TYPE = "primesense"  # of T-LESS and HB
CAMERA_FILE_STEM = "scene_camera"


def find_split_directory(root: Path, split: str) -> Path:
    """Return the directory `split`, else `split`_primesense, else the first other `split`_TYPE."""
    directories = sorted(path for path in root.glob("*") if path.is_dir())
    candidates = [root / split, root / f"{split}_{REFERENCE_SPLIT_TYPE}"]
    candidates += [path for path in directories if path.name.startswith(split)]
    for candidate in candidates:
        if candidate.is_dir():
            return candidate
    raise InputError(
        f"{root} has no directory for the split {split!r}, only {[path.name for path in directories]}. "
        "Give a data set in BOP layout, and choose its split with --split."
    )


def find_model_directory(root: Path) -> Path:
    """Return models/, or models_cad/ if only that exists, as in T-LESS."""
    has_only_cad_models = (root / "models_cad").is_dir() and not (root / "models").is_dir()
    return root / ("models_cad" if has_only_cad_models else "models")


def list_scene_directories(split_directory: Path) -> list[Path]:
    return sorted(path for path in split_directory.iterdir() if path.name.isdecimal() and path.is_dir())


def select_sensor_suffixes(split_directory: Path, sensors: Sequence[str]) -> list[str]:
    """Return each sensor's file name suffix, such as "_cam1". A single-sensor dataset has the suffix ""."""
    available = {
        path.stem.removeprefix(CAMERA_FILE_STEM).removeprefix("_")
        for directory in list_scene_directories(split_directory)[:1]
        for path in directory.glob(f"{CAMERA_FILE_STEM}*.json")
    }
    if not sensors and available <= {""}:
        return [""]
    selected = sensors or [name for name in ("", *REFERENCE_SENSORS) if name in available][:1]
    if not selected or not available.issuperset(selected) or len(set(selected)) < len(selected):
        raise InputError(
            f"{split_directory} has the named sensors {sorted(available - {''})}, and --sensor is {list(sensors)}. "
            "Choose among them, each at most once."
        )
    return [f"_{name}" if name else "" for name in selected]
