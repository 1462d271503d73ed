"""The interface between a sensor's measurements and the refiner."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from robust_perception.array_types import FloatArray, IntArray
from robust_perception.geometry.pose import Pose
from robust_perception.rendering.edge_mesh import EdgeMesh

POSE_PARAMETER_COUNT = 6  # Translation of the part's centre in metres, then its rotation vector in radians.
OBJECT_SCALE = "object_scale"  # The part's relative size error: a nuisance parameter that all modalities share.


class NuisanceParameter(NamedTuple):
    """An unknown besides the pose. Residual blocks that use the same name share the parameter."""

    name: str
    sigma: float  # Prior standard deviation about 0. With 0 the parameter is not estimated, but can be tested for.
    is_declared: bool = False  # The user states `sigma`, so the covariance holds it without inflation.
    excess_sigma_gain: float = 0.0  # This multiple of the block's excess sigma is added to `sigma` in quadrature.


@dataclass(frozen=True, eq=False)
class ResidualBlock:
    """The linearised observations of one modality, in its own unit, with rows sorted by group.

    A group is a set of rows that fail together, such as one edge or one surface patch.
    """

    residuals: FloatArray  # (n,) observed minus predicted
    pose_jacobian: FloatArray  # (n, 6) derivative of the prediction by the pose parameters
    nuisance_jacobian: FloatArray  # (n, k) the same by the nuisance parameters
    nuisance_parameters: tuple[NuisanceParameter, ...]  # (k,)
    independent_sigmas: FloatArray  # (n,)
    correlated_sigmas: FloatArray  # (n,) of an error that is correlated within a group
    correlations: FloatArray  # (n,) of that error with the previous row's; 0 at the start of a group
    group_offsets: IntArray  # (groups + 1,) first row of each group, then n
    convergence_threshold: float  # After a larger change of any prediction, the modality must measure again.

    @property
    def sigmas(self) -> FloatArray:
        return np.sqrt(self.independent_sigmas**2 + self.correlated_sigmas**2)


class Modality(Protocol):
    """One cue of one view, such as its intensity edges."""

    def compute_residuals(self, mesh: EdgeMesh, pose: Pose, is_coarse: bool) -> ResidualBlock | None:
        """Measure the centred part at `pose`. Returns None if there are too few observations to check each other.

        With `is_coarse`, the pose may be several pixels off, and range matters more than precision.
        """
