"""The HTML report of an evaluation."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from robust_perception.evaluation.dataset import Dataset
from robust_perception.evaluation.gallery import Gallery
from robust_perception.evaluation.metrics import SCORE_COLUMNS, compute_score_table, format_score_row
from robust_perception.evaluation.run import Evaluation, EvaluationOptions
from robust_perception.evaluation.stage_recall import (
    MAX_NEAR_ANGLE_DEG,
    MAX_NEAR_LATERAL_DIAMETERS,
    MAX_NEAR_RANGE_FRACTION,
    InstanceTrace,
    compute_stage_recall,
)
from robust_perception.visualization import html


def write_report(dataset: Dataset, evaluation: Evaluation, options: EvaluationOptions, path: Path) -> None:
    if evaluation.target_evaluations:
        blocks = _build_score_section(dataset, evaluation, options.tolerance)
        if options.stage_recall:
            blocks += _build_stage_recall_section(evaluation.instance_traces, options.tolerance)
        blocks += _build_status_section(evaluation)
        blocks += _build_gallery_sections(dataset, evaluation)
    else:
        blocks = [html.build_paragraph("The data set has no ground truth, so there are no scores.")]
        blocks += _build_status_section(evaluation)
    blocks += _build_settings_section(options)
    html.write_page(path, f"Evaluation of {dataset.root.resolve().name}", blocks)


def _build_score_section(dataset: Dataset, evaluation: Evaluation, tolerance: float) -> list[html.Html]:
    part_scores = {}
    for obj_id in evaluation.parts:
        part_evaluations = [entry for entry in evaluation.target_evaluations if entry.target.obj_id == obj_id]
        if part_evaluations:
            part_scores[f"part {obj_id}"] = compute_score_table(part_evaluations, {})["all"]
    return [
        html.build_heading("Scores"),
        html.build_paragraph(
            f"A pose is correct when no point of the part is more than {tolerance:g} diameters from its ground truth "
            "position, up to symmetry."
        ),
        _build_score_table(compute_score_table(evaluation.target_evaluations, dataset.read_groups())),
        _build_score_table(part_scores),
        html.build_list(f"{name}: {description}" for name, description in SCORE_COLUMNS.items()),
    ]


def _build_score_table(table: dict[str, dict[str, Any]]) -> html.Html:
    rows = ([name, *format_score_row(scores)] for name, scores in table.items())
    return html.build_table(["", *SCORE_COLUMNS], rows)


def _build_stage_recall_section(traces: list[InstanceTrace], tolerance: float) -> list[html.Html]:
    outcomes = [outcome for outcome, _ in Counter(trace.outcome for trace in traces).most_common()]
    counts = Counter((trace.outcome, trace.evaluation.target.obj_id) for trace in traces)
    obj_ids = sorted({obj_id for _, obj_id in counts})
    misses = [
        (*trace.evaluation.target, trace.instance_index, trace.outcome) for trace in traces if not trace.is_detected
    ]
    return [
        html.build_heading("Funnel"),
        html.build_paragraph(
            f"Of {len(traces)} pickable instances, those for which each stage has a hypothesis. A near pose is within "
            f"{MAX_NEAR_ANGLE_DEG:g}°, {MAX_NEAR_LATERAL_DIAMETERS:g} diameters laterally and "
            f"{MAX_NEAR_RANGE_FRACTION:.0%} in distance. An instance is lost at the stage after the last that has a "
            "near pose."
        ),
        html.build_table(["stage", "near", "correct", "lost here"], compute_stage_recall(traces, tolerance)),
        html.build_table(
            ["outcome", *(f"part {obj_id}" for obj_id in obj_ids)],
            ([outcome, *(counts[outcome, obj_id] for obj_id in obj_ids)] for outcome in outcomes),
        ),
        html.build_element(
            "details",
            html.build_element("summary", f"All {len(misses)} misses"),
            html.build_table(["scene", "image", "part", "instance", "outcome"], misses),
        ),
    ]


def _build_status_section(evaluation: Evaluation) -> list[html.Html]:
    results = evaluation.results.values()
    median_ms, p95_ms = np.percentile([1000 * result.seconds for result in results], [50, 95])
    light_counts = Counter(result.light for result in results)
    reason_counts = Counter(
        (source.light, reason.code)
        for result in results
        for source in (result.detections or (result,))
        for reason in source.reasons
    )
    light_rows = [(html.build_light_badge(light), count) for light, count in sorted(light_counts.items())]
    reason_rows = [(html.build_light_badge(light), code, count) for (light, code), count in reason_counts.most_common()]
    return [
        html.build_heading("Lights and times"),
        html.build_paragraph(f"{len(results)} searches: median {median_ms:.0f} ms, 95th percentile {p95_ms:.0f} ms."),
        html.build_table(["light", "searches"], light_rows),
        html.build_table(["light", "reason", "count"], reason_rows),
    ]


def _build_gallery_sections(dataset: Dataset, evaluation: Evaluation) -> list[html.Html]:
    gallery = Gallery(dataset, evaluation.parts)
    return [
        html.build_heading("Misses"),
        html.build_paragraph(
            "Pickable instances with no correct pose. The ground truth edges are cyan, and contrast is stretched."
        ),
        gallery.render_misses(evaluation.instance_traces),
        html.build_heading("False positives"),
        html.build_paragraph("Wrong poses, greens first. Their edges are magenta."),
        gallery.render_false_positives(evaluation.target_evaluations),
    ]


def _build_settings_section(options: EvaluationOptions) -> list[html.Html]:
    values: dict[str, Any] = {"distance": options.distance_range or "from workspace.json"}
    values |= {"depth": options.use_depth, "views": options.view_count, **vars(options.settings)}
    return [html.build_heading("Settings"), html.build_table(["setting", "value"], list(values.items()))]
