"""The reasons that arise when several views are fused."""

from collections.abc import Sequence

from robust_perception.diagnosis.bounds import ErrorBounds
from robust_perception.results import Reason
from robust_perception.sensors.view import View


def describe_view_conflict(views: Sequence[View], view_indices: Sequence[int]) -> Reason:
    names = " or ".join(_name_view(views, index) for index in view_indices)
    message = (
        f"The camera pose of {names} disagrees with the parts that the views share. "
        "Check that pose and the time of its image, or run `robust-perception calibrate`."
    )
    return Reason("view_conflict", message)


def describe_moved_part(views: Sequence[View], view_index: int) -> Reason:
    message = (
        f"The part is not at this pose in {_name_view(views, view_index)}. It may have moved between the captures, "
        "or be of another size. Capture all views again."
    )
    return Reason("part_moved", message)


def describe_imprecision(bounds: ErrorBounds, supporting_count: int, view_count: int) -> Reason:
    message = (
        f"With {supporting_count} of {view_count} views and the stated uncertainty of their poses, errors of up to "
        f"{bounds.error_bound_mm:.1f} mm and {bounds.error_bound_deg:.1f}° are possible. "
        "Add a view from another direction, or widen the tolerance."
    )
    return Reason("weak_direction", message)


def _name_view(views: Sequence[View], index: int) -> str:
    return f"view '{views[index].name}'" if views[index].name else f"view {index}"
