"""File reading with a specific InputError for each failure mode."""

from pathlib import Path

from robust_perception.errors import InputError


def read_bytes(path: str | Path, description: str, max_megabytes: int) -> bytes:
    """Return the contents of a non-empty file. `description`, such as "CAD file", names it in error messages."""
    path = Path(path)
    subject = f"The {description} {path}"
    try:
        if not path.is_file():
            problem = "is not a file" if path.exists() else "does not exist"
            raise InputError(f"{subject} {problem}. Check the path.")
        if path.stat().st_size > max_megabytes * 10**6:
            raise InputError(f"{subject} is over the limit of {max_megabytes} MB. Give a smaller file.")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{subject} cannot be read: {error.strerror}. Check the path and its permissions.") from None
    if not data:
        raise InputError(f"{subject} is empty. Save or copy it again.")
    return data
