"""The TF tree. It replaces tf2_ros, because `replay` runs without ROS.

Lookups agree with tf2, except that a frame with two sources raises TransformConflictError, where tf2 uses either.
"""

import math
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.geometry.pose import Pose
from robust_perception.workcell.stamps import SECOND_NS, get_stamp_ns
from robust_perception.workcell.transform_history import (
    Sample,
    TransformHistory,
    TransformLookupError,
    are_samples_equal,
)

MAX_TF_CLOCK_SKEW_NS = SECOND_NS // 2  # TF stamps may be this far ahead of the image stamps or the clock.
TRAJECTORY_SAMPLE_COUNT = 64  # Sufficient because a robot arm moves smoothly over about a second.
QUATERNION_NORM_TOLERANCE = 0.01

_Chain = list[TransformHistory]  # Ordered from a frame towards the root.


class TransformConflictError(TransformLookupError):
    """A frame on the path between two frames has two sources. `histories` holds their samples."""

    def __init__(self, message: str, histories: Sequence[TransformHistory]) -> None:
        super().__init__(message)
        self.histories = tuple(histories)


@dataclass(frozen=True, eq=False)
class CameraTrajectory:
    """The camera's pose in a target frame at an image's stamp, and over the interval of possible exposure times."""

    target_from_camera: Pose  # At the stamp.
    matrices: FloatArray  # (n, 4, 4) target_from_camera: index 0 at the stamp, then uniformly over the interval.
    histories: tuple[TransformHistory, ...] = ()  # The TF samples that were interpolated.
    step_s: float = math.inf  # Between consecutive `matrices[1:]`.
    unsampled_ns: int = 0  # From the last available TF sample to the interval's end.


IDENTITY_TRAJECTORY = CameraTrajectory(Pose.identity(), np.eye(4)[None])


class TransformBuffer:
    """Thread-safe storage for the last 10 seconds of /tf and for all of /tf_static."""

    def __init__(self) -> None:
        # By child frame, then by (parent frame, is static).
        self._histories: dict[str, dict[tuple[str, bool], TransformHistory]] = {}
        self._condition = threading.Condition()

    def add_transforms(self, transforms: Iterable[Any], static: bool) -> None:
        """Store geometry_msgs/TransformStamped messages.

        As in tf2, those with an empty frame name, equal frame names, NaN or an unnormalised quaternion are ignored.
        """
        with self._condition:
            for message in transforms:
                child_frame = message.child_frame_id.lstrip("/")
                parent_frame = message.header.frame_id.lstrip("/")
                sample = _parse_transform(message.transform)
                if sample is None or not child_frame or not parent_frame or child_frame == parent_frame:
                    continue
                sources = self._histories.setdefault(child_frame, {})
                if (parent_frame, static) not in sources:
                    sources[parent_frame, static] = TransformHistory(child_frame, parent_frame, static)
                sources[parent_frame, static].add_sample(get_stamp_ns(message), sample)
            self._condition.notify_all()

    def rewind(self, time_ns: int) -> None:
        """Handle a jump back to `time_ns`: discard the dynamic transforms whose latest stamp is still later."""
        with self._condition:
            for sources in self._histories.values():
                for key, history in list(sources.items()):
                    if not history.is_static and history.stamps_ns[-1] > time_ns + MAX_TF_CLOCK_SKEW_NS:
                        del sources[key]

    def get_root_frame(self, frame: str) -> str:
        """Return the last ancestor of `frame`, following each frame's first source."""
        ancestors = [frame.lstrip("/")]
        with self._condition:
            while sources := self._histories.get(ancestors[-1]):
                parent_frame, _ = next(iter(sources))
                if parent_frame in ancestors:
                    break
                ancestors.append(parent_frame)
        return ancestors[-1]

    def get_static_histories(self) -> list[TransformHistory]:
        with self._condition:
            return [
                replace(history)
                for sources in self._histories.values()
                for history in sources.values()
                if history.is_static
            ]

    def lookup_trajectory(
        self,
        target_frame: str,
        source_frame: str,
        stamp_ns: int,
        lookback_ns: int = 0,
        timeout_s: float = 0.0,
        margins_ns: tuple[int, int] = (0, 0),
    ) -> CameraTrajectory:
        """Interpolate target_from_source around `stamp_ns`, blocking for up to `timeout_s`.

        [stamp_ns - lookback_ns, stamp_ns] must be available, and is extended to the enclosing samples, because the
        motion between two samples is unknown. `margins_ns`, before and after the stamp, are used as far as available.
        Raises TransformLookupError instead of extrapolating.
        """
        start_ns = stamp_ns - lookback_ns
        end_ns = stamp_ns + margins_ns[1]
        with self._condition:
            self._condition.wait_for(
                lambda: self.can_transform(target_frame, source_frame, end_ns, end_ns - start_ns), timeout_s
            )
            chains = self._find_chains(target_frame, source_frame, start_ns, stamp_ns)
            enclosing_stamps_ns = [
                enclosing_ns
                for chain in chains
                for history in chain
                if not history.is_static
                for enclosing_ns in history.extract_interval(start_ns, stamp_ns).stamps_ns
            ]
            start_ns = min(start_ns, stamp_ns - margins_ns[0])
            source_chain, target_chain = (
                [history.extract_interval(start_ns, end_ns) for history in chain] for chain in chains
            )
        offsets_ns = np.zeros(1)
        step_s = math.inf
        if enclosing_stamps_ns:
            first_offset_ns = min(start_ns, *enclosing_stamps_ns) - stamp_ns
            last_offset_ns = max(end_ns, *enclosing_stamps_ns) - stamp_ns
            offsets_ns = np.append(0.0, np.linspace(first_offset_ns, last_offset_ns, TRAJECTORY_SAMPLE_COUNT))
            step_s = (offsets_ns[2] - offsets_ns[1]) / SECOND_NS or math.inf
        ancestor_from_source = _compose_chain(source_chain, stamp_ns, offsets_ns)
        ancestor_from_target = _compose_chain(target_chain, stamp_ns, offsets_ns)
        matrices = np.linalg.inv(ancestor_from_target) @ ancestor_from_source
        histories = (*source_chain, *target_chain)
        unsampled_ns = max([0, *(end_ns - history.stamps_ns[-1] for history in histories if not history.is_static)])
        return CameraTrajectory(Pose.from_matrix(matrices[0]), matrices, histories, step_s, unsampled_ns)

    def can_transform(self, target_frame: str, source_frame: str, stamp_ns: int, lookback_ns: int = 0) -> bool:
        try:
            with self._condition:
                self._find_chains(target_frame, source_frame, stamp_ns - lookback_ns, stamp_ns)
        except TransformLookupError:
            return False
        return True

    def _find_chains(self, target_frame: str, source_frame: str, start_ns: int, end_ns: int) -> tuple[_Chain, _Chain]:
        """Return the transforms from `source_frame`, and those from `target_frame`, to their common ancestor."""
        source_frame = source_frame.lstrip("/")
        target_frame = target_frame.lstrip("/")
        source_chain, source_conflict = self._find_root_chain(source_frame, start_ns, end_ns)
        target_chain, target_conflict = self._find_root_chain(target_frame, start_ns, end_ns)
        source_ancestors = [source_frame, *(history.parent_frame for history in source_chain)]
        target_ancestors = [target_frame, *(history.parent_frame for history in target_chain)]
        common_ancestor = next((frame for frame in source_ancestors if frame in target_ancestors), None)
        if common_ancestor is None:
            message = f"'{source_frame}' and '{target_frame}' are not connected in the TF tree"
            raise source_conflict or target_conflict or TransformLookupError(message)
        source_chain = source_chain[: source_ancestors.index(common_ancestor)]
        target_chain = target_chain[: target_ancestors.index(common_ancestor)]
        for history in (*source_chain, *target_chain):
            history.validate_interval(start_ns, end_ns)
        return source_chain, target_chain

    def _find_root_chain(self, frame: str, start_ns: int, end_ns: int) -> tuple[_Chain, TransformConflictError | None]:
        """Follow the parents of `frame` to the root, or to the first frame with a conflict, which is returned."""
        chain: _Chain = []
        while sources := list(self._histories.get(frame, {}).values()):
            active_sources = [history for history in sources if history.is_active(start_ns, end_ns)]
            if conflict := _find_conflict(active_sources, start_ns, end_ns):
                return chain, conflict
            chain.append(max(active_sources or sources, key=lambda history: history.is_static))
            frame = chain[-1].parent_frame
            child_frames = [history.child_frame for history in chain]
            if frame in child_frames:
                index = child_frames.index(frame)
                names = ", ".join(f"'{name}'" for name in child_frames[index:])
                cycle = [history.extract_interval(start_ns, end_ns) for history in chain[index:]]
                return chain[:index], TransformConflictError(f"the frames {names} form a cycle", cycle)
        return chain, None


def _find_conflict(sources: _Chain, start_ns: int, end_ns: int) -> TransformConflictError | None:
    """Compare the active sources of one child frame. Some drivers publish equal values on /tf and /tf_static."""
    if len(sources) < 2 and not any(history.conflicting_samples for history in sources):
        return None
    sources = [history.extract_interval(start_ns, end_ns) for history in sources]
    first = sources[0]
    if any(history.conflicting_samples for history in sources):
        message = f"'{first.parent_frame}' to '{first.child_frame}' has two different values with one stamp on /tf"
        return TransformConflictError(message, sources)
    is_consistent = all(
        history.parent_frame == first.parent_frame and are_samples_equal(sample, first.samples[0])
        for history in sources
        for sample in history.samples
    )
    if len(sources) == 1 or is_consistent:
        return None
    descriptions = " and ".join(
        f"from '{history.parent_frame}' on {'/tf_static' if history.is_static else '/tf'}" for history in sources
    )
    return TransformConflictError(f"'{first.child_frame}' is published {descriptions}", sources)


def _parse_transform(transform: Any) -> Sample | None:
    """Return (x, y, z, qx, qy, qz, qw) of a geometry_msgs/Transform, or None if it is not a rigid transform."""
    translation = transform.translation
    rotation = transform.rotation
    sample = (translation.x, translation.y, translation.z, rotation.x, rotation.y, rotation.z, rotation.w)
    is_valid = math.isfinite(sum(sample)) and abs(math.hypot(*sample[3:]) - 1) < QUATERNION_NORM_TOLERANCE
    return sample if is_valid else None


def _compose_chain(chain: _Chain, origin_ns: int, offsets_ns: FloatArray) -> FloatArray:
    """Return ancestor_from_frame (n, 4, 4)."""
    ancestor_from_frame = np.tile(np.eye(4), (len(offsets_ns), 1, 1))
    for history in chain:
        ancestor_from_frame = history.interpolate_matrices(origin_ns, offsets_ns) @ ancestor_from_frame
    return ancestor_from_frame
