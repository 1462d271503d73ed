"""Replay results as an HTML page: the lights over time, the most frequent reasons, and overlays."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from robust_perception.array_types import UInt8Array
from robust_perception.replay.comparison import format_status
from robust_perception.replay.run import FrameRecord, ReplayResult
from robust_perception.visualization import html
from robust_perception.workcell.stamps import SECOND_NS

LIGHT_COLORS_BGR = {"green": (80, 180, 60), "yellow": (40, 200, 250), "red": (60, 60, 220)}  # By increasing severity.
TIMELINE_HEIGHT_PX = 36
TIMELINE_WIDTH_PX = 1100
MAX_ROW_COUNT = 30  # Per table or list.


def write_summary(path: Path, results: Sequence[ReplayResult], differences: Mapping[str, list[str]]) -> None:
    """Write the page. `differences` is keyed by bag name, and omits the bags that were not compared."""
    column_names = ["bag", "frames", *map(html.build_light_badge, LIGHT_COLORS_BGR), "frames that differ"]
    rows = [_build_overview_row(result, differences.get(result.name)) for result in results]
    blocks = [html.build_table(column_names, rows)]
    for result in results:
        blocks += _build_bag_section(result, differences.get(result.name, []))
    html.write_page(path, "Replay", blocks)


def _build_overview_row(result: ReplayResult, differences: list[str] | None) -> list[object]:
    counts_by_light = Counter(record["light"] for record in result.frame_records)
    light_counts = [counts_by_light[light] for light in LIGHT_COLORS_BGR]
    difference_count = None if differences is None else len(differences)
    return [result.name, len(result.frame_records), *light_counts, difference_count]


def _build_bag_section(result: ReplayResult, differences: list[str]) -> Iterator[html.Html]:
    records = result.frame_records
    yield html.build_heading(result.name)
    if result.error_message:
        yield html.build_paragraph(html.build_light_badge("red"), " ", result.error_message)
    if differences:
        yield html.build_heading(f"Frames that differ: {len(differences)}", 3)
        yield html.build_list(differences[:MAX_ROW_COUNT])
    if not records:
        return
    yield html.build_heading("Lights over time", 3)
    caption = f"Frames 0 to {len(records) - 1}, from left to right"
    yield html.build_image(_draw_timeline(records), caption, lossless=True)
    interval_rows = list(_build_interval_rows(records))
    yield html.build_table(["from frame", "at second", "frames", "light"], interval_rows[:MAX_ROW_COUNT])
    yield html.build_heading("Most frequent reasons", 3)
    if reason_rows := _build_reason_rows(records):
        yield html.build_table(["code", "frames", "example"], reason_rows)
    else:
        yield html.build_paragraph("None.")
    yield html.build_heading("Overlays", 3)
    yield html.build_gallery(
        html.build_encoded_image(
            jpeg, "image/jpeg", f"Frame {index}, stamp {records[index]['stamp']}: {format_status(records[index])}"
        )
        for index, jpeg in result.overlays.items()
    )


def _draw_timeline(records: list[FrameRecord]) -> UInt8Array:
    """Draw the lights from left to right. A pixel column that covers several frames shows the most severe one."""
    severities = np.array([list(LIGHT_COLORS_BGR).index(record["light"]) for record in records])
    first_frame_indices = np.arange(TIMELINE_WIDTH_PX) * len(records) // TIMELINE_WIDTH_PX
    column_severities = np.maximum.reduceat(severities, first_frame_indices)
    colors = np.array(list(LIGHT_COLORS_BGR.values()), np.uint8)
    return np.tile(colors[column_severities], (TIMELINE_HEIGHT_PX, 1, 1))


def _build_interval_rows(records: list[FrameRecord]) -> Iterator[list[object]]:
    """Yield one table row for each run of consecutive frames with the same status."""
    start_index = 0
    for status, group in groupby(records, format_status):
        frame_count = len(list(group))
        first_record = records[start_index]
        start_time_s = (first_record["stamp"] - records[0]["stamp"]) / SECOND_NS
        badge = html.build_element("span", status, css_class=first_record["light"])
        yield [start_index, f"{start_time_s:.2f}", frame_count, badge]
        start_index += frame_count


def _build_reason_rows(records: list[FrameRecord]) -> list[list[object]]:
    """Return the most frequent reason codes, each with its frame count and its message from the earliest frame."""
    frame_counts = Counter[str]()
    example_messages: dict[str, str] = {}
    for record in records:
        reasons = [reason for source in (record, *record["detections"]) for reason in source["reasons"]]
        messages_by_code = {reason["code"]: reason["message"] for reason in reasons}
        frame_counts.update(messages_by_code.keys())
        example_messages = messages_by_code | example_messages
    return [[code, count, example_messages[code]] for code, count in frame_counts.most_common(MAX_ROW_COUNT)]
