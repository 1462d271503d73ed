"""Look-alikes at no cost: without one of its holes, a correct pose's model is that of a similar part."""

import cv2
import numpy as np

from robust_perception.estimation.edge_samples import EdgeSamples

MIN_HOLE_SAMPLE_COUNT = 4
HOLE_RADIUS_RANGE_PX = (3.5, 16.0)
MAX_RADIUS_RATIO = 2.2  # Between the furthest and the nearest sample from the centre, as the hole is foreshortened.
MAX_MEAN_DIRECTION = 0.3  # The length of the mean unit vector to the samples: 0 for a closed loop.
MARGIN_PX = 1.5


def remove_random_hole(samples: EdgeSamples, rng: np.random.Generator) -> EdgeSamples | None:
    """Return `samples` as if a small, closed edge and its inside were a plain face, or None without such an edge."""
    for label in rng.permutation(np.unique(samples.labels)):
        rim = samples.pixels[samples.labels == label]
        center = (rim.min(axis=0) + rim.max(axis=0)) / 2
        radii = np.linalg.norm(rim - center, axis=1)
        if len(rim) < MIN_HOLE_SAMPLE_COUNT or radii.max() > min(
            HOLE_RADIUS_RANGE_PX[1], MAX_RADIUS_RATIO * radii.min()
        ):
            continue
        mean_direction = np.linalg.norm(((rim - center) / radii[:, None]).mean(axis=0))
        if radii.mean() < HOLE_RADIUS_RANGE_PX[0] or mean_direction > MAX_MEAN_DIRECTION:
            continue
        radius = radii.max() + MARGIN_PX
        is_kept = np.linalg.norm(samples.pixels - center, axis=1) > radius
        inverse_depth = samples.inverse_depth.copy()
        window_center = np.rint(center - [samples.left, samples.top]).astype(int).tolist()
        cv2.circle(inverse_depth, window_center, round(radius), float(inverse_depth.max()), cv2.FILLED)
        # Only the fields that the extra edges depend on.
        return samples._replace(
            pixels=samples.pixels[is_kept],
            normals=samples.normals[is_kept],
            labels=samples.labels[is_kept],
            inverse_depth=inverse_depth,
        )
    return None
