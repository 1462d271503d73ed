"""The factors by which observed error variances exceed the predicted ones. `robust_perception.learning` fits them."""

import json
from functools import cache
from pathlib import Path

COVARIANCE_FACTORS_PATH = Path(__file__).with_name("covariance_factors.json")


@cache
def load_covariance_factors() -> dict[str, float]:
    """Return the factors of an adjustment of "edges", of one with "depth", and of the fusion of "views"."""
    return dict(json.loads(COVARIANCE_FACTORS_PATH.read_text()))
