"""The results of recognition."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from robust_perception.array_types import FloatArray
from robust_perception.geometry.pose import Pose

Light = Literal["green", "yellow", "red"]
Grip = Literal["outside", "inside", "surface"]  # Fingers that close, fingers that open, or a suction cup or magnet.


@dataclass(frozen=True)
class Reason:
    """A stable code for programs, and a sentence for people."""

    code: str
    message: str

    def to_json(self) -> dict[str, str]:
        return {"code": self.code, "message": self.message}


@dataclass(frozen=True, eq=False)
class Rival:
    """Another pose, perhaps of another part, that explains the same edges."""

    part: str
    pose: Pose
    score: float

    def to_json(self) -> dict[str, Any]:
        return {"part": self.part, "score": self.score, **_serialize_pose(self.pose)}


@dataclass(frozen=True, eq=False)
class Grasp:
    """A pose of the gripper's frame, in the detection's frame: z is the approach, and the fingers move along y."""

    pose: Pose
    opening: float  # The distance between the fingers during the approach, in metres.
    clearance_mm: float  # From the nearest obstacle, beyond the error bounds. A lower bound.
    width: float = 0.0  # The distance between the two contacts, or the diameter of a cup or magnet, in metres.
    grip: Grip = "outside"

    def transform(self, target_from_source: Pose) -> "Grasp":
        return replace(self, pose=target_from_source @ self.pose)

    def to_json(self) -> dict[str, Any]:
        return {
            **_serialize_pose(self.pose),
            "opening": self.opening,
            "clearance_mm": self.clearance_mm,
            "width": self.width,
            "grip": self.grip,
        }


@dataclass(frozen=True, eq=False)
class Detection:
    """One physical part.

    `pose` takes the CAD file's coordinates, in metres, to the camera's optical frame. `covariance` is 6x6, over
    (x, y, z, rotation about x, y, z) in that frame's axes. `score` is the probability that the pose is within
    the tolerance, and the error bounds hold with 99% probability.

    With a gripper, a green has either `grasps`, best first, or a `grasp_blocker` that says why it has none.
    """

    part: str
    light: Light
    score: float
    pose: Pose
    covariance: FloatArray
    error_bound_mm: float
    error_bound_deg: float
    visible_fraction: float
    reasons: tuple[Reason, ...] = ()
    rivals: tuple[Rival, ...] = ()
    figures: dict[str, float] = field(default_factory=dict)
    grasps: tuple[Grasp, ...] = ()
    grasp_blocker: Reason | None = None
    track_id: int | None = None  # Set in a sequence of frames.

    def to_json(self) -> dict[str, Any]:
        return {
            "part": self.part,
            "light": self.light,
            "score": self.score,
            "reasons": [reason.to_json() for reason in self.reasons],
            "rivals": [rival.to_json() for rival in self.rivals],
            **_serialize_pose(self.pose),
            "covariance": self.covariance.ravel().tolist(),
            "error_bound_mm": self.error_bound_mm,
            "error_bound_deg": self.error_bound_deg,
            "visible_fraction": self.visible_fraction,
            "figures": self.figures,
            **({} if self.track_id is None else {"id": self.track_id}),
            **({"grasps": [grasp.to_json() for grasp in self.grasps]} if self.grasps or self.grasp_blocker else {}),
            **({"grasp_blocker": self.grasp_blocker.to_json()} if self.grasp_blocker else {}),
        }


@dataclass(frozen=True, eq=False)
class Result:
    """One frame: green and yellow detections, green first and best first.

    A red frame has none. Its first reason is `nothing_found`, `unrecognised_content`, `not_ready` or `fault`,
    further reasons give likely causes, and `rejected` holds the best candidate that fell short.
    """

    detections: tuple[Detection, ...] = ()
    reasons: tuple[Reason, ...] = ()
    seconds: float = 0.0
    rejected: Rival | None = None
    next_view: Pose | None = None  # The camera pose that would resolve the most yellows, in the detections' frame.

    @property
    def light(self) -> Light:
        return self.detections[0].light if self.detections else "red"

    @property
    def greens(self) -> tuple[Detection, ...]:
        return tuple(detection for detection in self.detections if detection.light == "green")

    def to_json(self) -> dict[str, Any]:
        return {
            "light": self.light,
            "reasons": [reason.to_json() for reason in self.reasons],
            "seconds": self.seconds,
            "detections": [detection.to_json() for detection in self.detections],
            **({"rejected": self.rejected.to_json()} if self.rejected else {}),
            **({"next_view": _serialize_pose(self.next_view)} if self.next_view else {}),
        }


def _serialize_pose(pose: Pose) -> dict[str, list[float]]:
    return {"position": pose.translation.tolist(), "orientation": pose.quaternion.tolist()}
