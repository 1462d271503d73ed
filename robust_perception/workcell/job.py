"""A job file: the part, the gripper and the tolerance, which the parameter `job` switches together."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from robust_perception.errors import InputError
from robust_perception.io.settings_file import UNSET_VALUES, validate_names
from robust_perception.settings import Settings
from robust_perception.workcell.configuration import MODEL_PARAMETERS, PARAMETERS, Configuration, read_parameters

# These describe one part, so a job that names a part does not inherit them from the node's parameters.
PART_PARAMETERS = ("models", "mesh", "units", "symmetry", "max_tilt_deg", "reference_frames", "tolerance_point")
JOB_PARAMETERS = {*MODEL_PARAMETERS, *PART_PARAMETERS, "gripper", "bin", *(field.name for field in fields(Settings))}


def read_job(path: str) -> dict[str, Any]:
    """Return the parameter values that the job file at `path` imposes, or none if `path` is empty.

    Paths in the file are relative to its directory.
    """
    if not path:
        return {}
    job_path = Path(path).expanduser().absolute()
    values = read_parameters(job_path)
    try:
        validate_names(values, list(PARAMETERS))
        if fixed_names := sorted(values.keys() - JOB_PARAMETERS):
            raise InputError(f"{fixed_names[0]} cannot be part of a job. Give it as a parameter of the node.")
        Configuration().with_values(values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None

    def resolve_path(name: str) -> str:
        return str(job_path.parent / Path(name).expanduser())

    for name in values.keys() & {"models", "mesh", "gripper", "bin"}:
        if values[name] not in UNSET_VALUES:
            values[name] = list(map(resolve_path, values[name])) if name == "models" else resolve_path(values[name])
    return dict.fromkeys(PART_PARAMETERS) | values if values.keys() & {"models", "mesh"} else values
