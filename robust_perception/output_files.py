"""Output files: atomic writing, and protection of the files that an output path would overwrite."""

import os
import shutil
import struct
import uuid
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from robust_perception.errors import InputError

# Byte strings that identify an earlier output of this package, which a new output may replace.
PAGE_SIGNATURE = b".green, .yellow, .red {"  # In the stylesheet of visualization.html.
MODEL_SIGNATURE = b"part.vertices.npy"  # An archive member's name.
PNG_SIGNATURE = b"Software\0robust-perception"  # A tEXt chunk's keyword and value.

SIGNATURE_SEARCH_BYTES = 65536
PNG_HEADER_BYTES = 33  # The magic number and the IHDR chunk.


def write_output(path: Path, data: bytes | str) -> None:
    """Write `data` atomically: an existing file stays until the new one is complete. Text is encoded as UTF-8."""
    content = data.encode() if isinstance(data, str) else data
    try:
        if path.exists() and not path.is_file():  # A device or a pipe must not be replaced.
            path.write_bytes(content)
        else:
            _replace_file(path.resolve(), content)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror}. Check the path, its permissions and the free space."
        ) from None


def validate_outputs(
    option: str, paths: Sequence[Path], input_paths: Iterable[Path | str | None], signature: bytes
) -> None:
    """Raise InputError unless writing `paths` would replace only an earlier output.

    `paths` are written together, so they are an earlier output if any of them contains `signature`.
    """
    resolved_inputs = {Path(path).resolve() for path in input_paths if path}
    for path in paths:
        if path.is_dir():
            raise InputError(f"{option}: {path} is a directory. Give a new file.")
        if path.resolve() in resolved_inputs:
            raise InputError(f"{option}: {path} is one of the inputs. Give a new path.")
    existing_paths = [path for path in paths if path.is_file() and path.stat().st_size]
    if existing_paths and not any(has_signature(path, signature) for path in existing_paths):
        raise InputError(
            f"{option}: {existing_paths[0]} exists and is not an earlier output of this command. "
            "Give a new path, or delete that file."
        )


def has_signature(path: Path, signature: bytes) -> bool:
    """Return whether `path` is a readable file with `signature` in its first SIGNATURE_SEARCH_BYTES."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return signature in file.read(SIGNATURE_SEARCH_BYTES)


def sign_png(data: bytes) -> bytes:
    """Return the PNG file `data` with PNG_SIGNATURE as a tEXt chunk."""
    chunk_body = b"tEXt" + PNG_SIGNATURE
    chunk = struct.pack(">I", len(PNG_SIGNATURE)) + chunk_body + struct.pack(">I", zlib.crc32(chunk_body))
    return data[:PNG_HEADER_BYTES] + chunk + data[PNG_HEADER_BYTES:]


def _replace_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with temporary_path.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
