"""By how much one pose's formal covariance must be inflated.

Occluded, bent and weakly supported parts err further than their residuals show. A network predicts the factor from
the identity's inputs.
"""

import math
from functools import cache
from pathlib import Path

from robust_perception.array_types import FloatArray
from robust_perception.jit.perceptron import Perceptron
from robust_perception.verification.identity_probability import IDENTITY_INPUT_NAMES

INFLATION_WEIGHTS_PATH = Path(__file__).with_name("inflation.npz")
LOG_FACTOR_RANGE = (-1.0, 4.0)  # The step fit can make a pose more precise than the learned edge model's sigmas.


@cache
def load_inflation_network() -> Perceptron:
    return Perceptron.load(INFLATION_WEIGHTS_PATH, IDENTITY_INPUT_NAMES)


def estimate_inflation_factor(identity_inputs: FloatArray) -> float:
    log_factor = float(load_inflation_network().predict(identity_inputs[None])[0, 0])
    return math.exp(min(max(log_factor, LOG_FACTOR_RANGE[0]), LOG_FACTOR_RANGE[1]))
