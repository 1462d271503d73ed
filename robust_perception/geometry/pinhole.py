"""The ideal camera model used by detection, refinement and rendering."""

from typing import NamedTuple


class Pinhole(NamedTuple):
    """Square pixels and no distortion: u = focal * x / z + cx. Pixel centres are at integer coordinates."""

    focal: float
    cx: float
    cy: float
    width: int
    height: int
