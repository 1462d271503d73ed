"""The model file: a NumPy .npz archive with a JSON header. docs/model-format.md describes it."""

import io
import json
import os
import uuid
import zipfile
from collections import defaultdict
from dataclasses import asdict
from operator import attrgetter
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from robust_perception.errors import InputError
from robust_perception.files import read_bytes
from robust_perception.geometry.part import Part
from robust_perception.geometry.symmetry import Symmetry
from robust_perception.prediction.model import Model
from robust_perception.prediction.model_validation import validate_arrays
from robust_perception.prediction.relations import Relations
from robust_perception.prediction.statistics import Statistics
from robust_perception.prediction.view_classes import ViewClasses
from robust_perception.prediction.viewpoint_model import ViewpointModel
from robust_perception.settings import TrainingSettings

FORMAT_NAME = "robust_perception model"
FORMAT_VERSION = 1
MAX_FILE_SIZE_MB = 300  # Compressed or uncompressed. The largest trained model is a quarter of this, uncompressed.

# Array name -> attribute path in `Model`. The names are the file format: they stay when an attribute is renamed.
ARRAY_ATTRIBUTES = {
    "part.vertices": "part.vertices",
    "part.faces": "part.faces",
    "part.colours": "part.colours",
    "part.centre": "part.centre",
    "part.diameter": "part.diameter",
    "part.hull": "part.hull",
    "symmetry.rotations": "part.symmetry.rotations",
    "symmetry.axis": "part.symmetry.axis",
    "symmetry.near_rotations": "part.symmetry.near_rotations",
    "symmetry.near_shifts": "part.symmetry.near_shifts",
    "symmetry.near_axis": "part.symmetry.near_axis",
    "symmetry.mirror_rotations": "part.symmetry.mirror_rotations",
    "symmetry.mirror_shifts": "part.symmetry.mirror_shifts",
    "camera.focal": "focal",
    "atlas.features": "viewpoint_model.features",
    "atlas.labels": "viewpoint_model.edge_ids",
    "atlas.rotations": "viewpoint_model.rotations",
    "atlas.reliefs": "viewpoint_model.depth_templates",
    "atlas.views": "viewpoint_model.view_lookup",
    "atlas.equivalents": "viewpoint_model.symmetry_lookup",
    "atlas.radius": "viewpoint_model.radius",
    "classes.views": "classes.representative_views",
    "classes.priors": "classes.priors",
    "classes.members": "classes.class_indices",
    "relations.junctions": "relations.junctions",
    "relations.triples": "relations.triples",
    "relations.strengths": "relations.triple_statistics",
    "statistics.families": "statistics.families",
    "statistics.locations": "statistics.locations",
    "statistics.scales": "statistics.scales",
    "statistics.count_means": "statistics.count_means",
    "statistics.count_covariances": "statistics.count_covariances",
    "statistics.outcomes": "statistics.outcomes",
}


def save_model(model: Model, path: str | Path) -> None:
    """Write `model` atomically: an existing file at `path` stays until the new one is complete."""
    path = Path(path)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with temporary_path.open("xb") as file:
            _write_archive(file, _serialize_model(model))
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise InputError(f"The model cannot be written to {path}: {error.strerror}. Choose another path.") from None
    finally:
        temporary_path.unlink(missing_ok=True)


def load_model(path: str | Path) -> Model:
    """Read a model file. Nothing in it is executed, and every array is validated before a kernel receives it."""
    data = read_bytes(path, "model file", MAX_FILE_SIZE_MB)
    try:
        return _deserialize_model(_read_archive(data))
    except InputError as error:
        raise InputError(f"The model file {path} cannot be used. {error}") from None
    except Exception as error:  # zipfile, zlib, json and NumPy raise unrelated exception types on corrupt data.
        raise InputError(
            f"{path} is not a valid model file ({error}). Make one with `robust-perception train`."
        ) from None


def _serialize_model(model: Model) -> dict[str, Any]:
    """Return the archive's members by name. Optional attributes that are None are omitted."""
    header = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "name": model.part.name,
        "settings": asdict(model.settings),
    }
    arrays: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    for name, attribute_path in ARRAY_ATTRIBUTES.items():
        value = attrgetter(attribute_path)(model)
        if value is not None:
            arrays[name] = value if np.ndim(value) else float(value)
    return arrays


def _write_archive(file: BinaryIO, arrays: dict[str, Any]) -> None:
    """Like `np.savez_compressed`, with the fastest compression level."""
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def _read_archive(data: bytes) -> dict[str, NDArray[Any]]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        size_mb = sum(member.file_size for member in archive.infolist()) / 10**6
        if size_mb > MAX_FILE_SIZE_MB:
            raise InputError(
                f"Its uncompressed size ({size_mb:.0f} MB) exceeds the limit of {MAX_FILE_SIZE_MB} MB. "
                "Train the part again."
            )
        return {
            name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name), allow_pickle=False)
            for name in archive.namelist()
        }


def _deserialize_model(arrays: dict[str, NDArray[Any]]) -> Model:
    header = json.loads(arrays.pop("header").tobytes())
    if header["format"] != FORMAT_NAME:
        raise ValueError(f"format is {header['format']!r:.60}; expected {FORMAT_NAME!r}")
    if header["version"] != FORMAT_VERSION:
        raise InputError(
            f"It has format version {header['version']}, and this release reads version {FORMAT_VERSION}. "
            "Upgrade robust_perception, or train the part again."
        )
    validate_arrays(arrays)

    fields: dict[str, dict[str, Any]] = defaultdict(dict)  # constructor arguments, by their object's attribute path
    for name, array in arrays.items():
        parent_path, _, field_name = ARRAY_ATTRIBUTES[name].rpartition(".")
        fields[parent_path][field_name] = np.ascontiguousarray(array) if array.ndim else array.item()
    fields["part"].setdefault("colours", None)
    return Model(
        part=Part(str(header["name"]), symmetry=Symmetry(**fields["part.symmetry"]), **fields["part"]),
        settings=TrainingSettings(**header["settings"]),
        focal=fields[""]["focal"],
        viewpoint_model=ViewpointModel(**fields["viewpoint_model"]),
        classes=ViewClasses(**fields["classes"]),
        relations=Relations(**fields["relations"]),
        statistics=Statistics(**fields["statistics"]),
    )
