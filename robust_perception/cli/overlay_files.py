"""Overlay files, named so that they replace only the overlays of an earlier run."""

from collections.abc import Iterable
from pathlib import Path

import cv2

from robust_perception.array_types import ImageArray
from robust_perception.output_files import PNG_SIGNATURE, has_signature, sign_png, write_output


class OverlayWriter:
    def __init__(self, output_directory: Path, input_paths: Iterable[Path | str]) -> None:
        self._output_directory = output_directory
        self._reserved_paths = {Path(path).resolve() for path in input_paths}

    def write(self, stem: str, overlay: ImageArray) -> None:
        """Write `overlay` to the first available path of STEM.png, STEM-2.png, ..."""
        path = self._output_directory / f"{stem}.png"
        number = 1
        while not self._is_available(path):
            number += 1
            path = self._output_directory / f"{stem}-{number}.png"
        self._reserved_paths.add(path.resolve())
        write_output(path, sign_png(cv2.imencode(".png", overlay)[1].tobytes()))

    def _is_available(self, path: Path) -> bool:
        if path.resolve() in self._reserved_paths:
            return False
        return not path.exists() or has_signature(path, PNG_SIGNATURE)
