"""The samples of one parent-to-child transform."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from robust_perception.array_types import FloatArray
from robust_perception.workcell.stamps import SECOND_NS

Sample = tuple[float, ...]  # x, y, z, qx, qy, qz, qw.

TF_CACHE_DURATION_NS = 10 * SECOND_NS  # The default of tf2.
MIN_PUBLISHER_TIMEOUT_NS = SECOND_NS  # A publisher counts as active for at least this long after its last stamp.
SAMPLE_TOLERANCE = 1e-4  # Metres and quaternion components: samples that differ by less are equal.


class TransformLookupError(LookupError):
    """The TF tree does not connect two frames at the requested time."""


@dataclass
class TransformHistory:
    """Samples of parent_from_child, with strictly increasing stamps."""

    child_frame: str
    parent_frame: str
    is_static: bool
    stamps_ns: list[int] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    conflicting_samples: dict[int, Sample] = field(default_factory=dict)  # Second, different values, by stamp.

    def add_sample(self, stamp_ns: int, sample: Sample) -> None:
        """Insert a sample in order, and discard the expired ones. A static transform keeps only its last sample."""
        if self.is_static:
            self.stamps_ns = [stamp_ns]
            self.samples = [sample]
            return
        index = bisect_left(self.stamps_ns, stamp_ns)
        if index == len(self.stamps_ns) or self.stamps_ns[index] != stamp_ns:
            self.stamps_ns.insert(index, stamp_ns)
            self.samples.insert(index, sample)
        elif not are_samples_equal(self.samples[index], sample):
            self.conflicting_samples[stamp_ns] = sample
        expired_count = bisect_left(self.stamps_ns, self.stamps_ns[-1] - TF_CACHE_DURATION_NS)
        for expired_stamp_ns in self.stamps_ns[:expired_count]:
            self.conflicting_samples.pop(expired_stamp_ns, None)
        del self.stamps_ns[:expired_count]
        del self.samples[:expired_count]

    def is_active(self, start_ns: int, end_ns: int) -> bool:
        """Return whether this transform was being published at some time in [start_ns, end_ns]."""
        if self.is_static:
            return True
        mean_period_ns = (self.stamps_ns[-1] - self.stamps_ns[0]) // max(len(self.stamps_ns) - 1, 1)
        expiry_ns = self.stamps_ns[-1] + max(MIN_PUBLISHER_TIMEOUT_NS, 2 * mean_period_ns)
        return self.stamps_ns[0] <= end_ns and start_ns <= expiry_ns

    def validate_interval(self, start_ns: int, end_ns: int) -> None:
        """Raise TransformLookupError unless the samples enclose [start_ns, end_ns]."""
        if not self.is_static and not self.stamps_ns[0] <= start_ns <= end_ns <= self.stamps_ns[-1]:
            raise TransformLookupError(
                f"'{self.parent_frame}' to '{self.child_frame}' is available "
                f"from {self.stamps_ns[0] / SECOND_NS:.3f} s to {self.stamps_ns[-1] / SECOND_NS:.3f} s, "
                f"but was requested from {start_ns / SECOND_NS:.3f} s to {end_ns / SECOND_NS:.3f} s"
            )

    def extract_interval(self, start_ns: int, end_ns: int) -> "TransformHistory":
        """Return a copy with the fewest samples that enclose the available part of [start_ns, end_ns]."""
        first_index = max(bisect_right(self.stamps_ns, start_ns) - 1, 0)
        interval = slice(first_index, bisect_left(self.stamps_ns, end_ns) + 1)
        stamps_ns = self.stamps_ns[interval]
        conflicting_samples = {
            stamp_ns: self.conflicting_samples[stamp_ns] for stamp_ns in self.conflicting_samples.keys() & stamps_ns
        }
        return replace(
            self, stamps_ns=stamps_ns, samples=self.samples[interval], conflicting_samples=conflicting_samples
        )

    def interpolate_matrices(self, origin_ns: int, offsets_ns: FloatArray) -> FloatArray:
        """Return parent_from_child (n, 4, 4) at `origin_ns + offsets_ns`, clamped to the sampled interval."""
        samples = np.array(self.samples)
        sample_offsets_ns = np.array([stamp_ns - origin_ns for stamp_ns in self.stamps_ns], float)
        offsets_ns = np.clip(offsets_ns, sample_offsets_ns[0], sample_offsets_ns[-1])
        rotations = Rotation.from_quat(samples[:, 3:])
        if len(samples) > 1:
            rotations = Slerp(sample_offsets_ns, rotations)(offsets_ns)
        matrices = np.tile(np.eye(4), (len(offsets_ns), 1, 1))
        matrices[:, :3, :3] = rotations.as_matrix()
        for axis in range(3):
            matrices[:, axis, 3] = np.interp(offsets_ns, sample_offsets_ns, samples[:, axis])
        return matrices


def are_samples_equal(first: Sample, second: Sample) -> bool:
    """Compare within SAMPLE_TOLERANCE. The quaternions q and -q are equal."""
    quaternion_distance = min(math.dist(first[3:], [sign * value for value in second[3:]]) for sign in (1, -1))
    return max(math.dist(first[:3], second[:3]), quaternion_distance) < SAMPLE_TOLERANCE
