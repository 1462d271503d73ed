"""The sequences of matching, alignment and scoring steps that are applied to pose hypotheses."""

from enum import IntEnum
from typing import NamedTuple


class StepKind(IntEnum):
    MATCH = 0  # Search the interpretation tree, and apply the best interpretation's pose update.
    ALIGN = 1  # Apply one reweighted least-squares step towards the nearest edges.
    SCORE = 2  # Compute the log likelihood ratio against clutter. This ends a schedule.


class ScheduleStep(NamedTuple):
    kind: StepKind
    feature_count: int
    angle_gate_deg: float  # The largest angle between the normals of a feature and of its edge.
    scale_px: float  # The expected magnitude of the offsets.
    prior_scale: float = 0.0  # For MATCH: the factor on coarse_alignment.PRIOR_SIGMAS_RADII.

    @property
    def angle_gate_steps(self) -> int:
        """The angle gate in the scanline index's steps of 180/256 degrees."""
        return int(self.angle_gate_deg * 256 / 180)


Schedule = tuple[ScheduleStep, ...]

# Iterative deepening: each schedule uses more features than the previous one, on fewer hypotheses.
COARSE_SCHEDULE: Schedule = (
    ScheduleStep(StepKind.MATCH, feature_count=32, angle_gate_deg=20, scale_px=1.2, prior_scale=1.2),
    ScheduleStep(StepKind.ALIGN, feature_count=48, angle_gate_deg=16, scale_px=2.0),
    ScheduleStep(StepKind.SCORE, feature_count=64, angle_gate_deg=14, scale_px=1.2),
)
MEDIUM_SCHEDULE: Schedule = (
    ScheduleStep(StepKind.MATCH, feature_count=64, angle_gate_deg=15, scale_px=0.8, prior_scale=1.1),
    ScheduleStep(StepKind.ALIGN, feature_count=96, angle_gate_deg=14, scale_px=1.5),
    ScheduleStep(StepKind.SCORE, feature_count=192, angle_gate_deg=14, scale_px=0.6),
)
FINE_SCHEDULE: Schedule = (
    ScheduleStep(StepKind.ALIGN, feature_count=192, angle_gate_deg=14, scale_px=1.2),
    ScheduleStep(StepKind.ALIGN, feature_count=192, angle_gate_deg=14, scale_px=0.7),
)
AMBIGUITY_SCHEDULE: Schedule = (*COARSE_SCHEDULE[:-1], *MEDIUM_SCHEDULE)  # Rival and mirror seeds are not pruned.
NEAR_SYMMETRY_SCHEDULE: Schedule = MEDIUM_SCHEDULE[1:]  # These seeds are as precise as the pose that they are from.

MATCH_REPLACEMENT_SCALE_FACTORS = (5, 3)


def replace_match_steps(schedule: Schedule) -> Schedule:
    """Return `schedule` with each MATCH step replaced by ALIGN steps at MATCH_REPLACEMENT_SCALE_FACTORS."""
    steps = []
    for step in schedule:
        if step.kind == StepKind.MATCH:
            for factor in MATCH_REPLACEMENT_SCALE_FACTORS:
                steps.append(step._replace(kind=StepKind.ALIGN, scale_px=step.scale_px * factor))
        else:
            steps.append(step)
    return tuple(steps)
