"""The output of every experiment: a table on standard output and as CSV, and a plot."""

import csv
import io
import sys
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from robust_perception.output_files import sign_png, write_output

PANEL_WIDTH_INCHES = 5.0
PANEL_HEIGHT_INCHES = 4.0


def write_table(path: Path, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print the table with aligned columns, and write it to the CSV file `path`."""
    cells = [list(header), *([f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print(*("  ".join(map(str.rjust, row, widths)) for row in cells), "", sep="\n")
    buffer = io.StringIO(newline="")
    csv.writer(buffer).writerows(cells)
    write_output(path, buffer.getvalue())


def create_plot(panel_count: int) -> tuple[Figure, list[Axes]]:
    """Return a figure with one row of panels. It needs no display."""
    figure = Figure((PANEL_WIDTH_INCHES * panel_count, PANEL_HEIGHT_INCHES), constrained_layout=True)
    return figure, list(figure.subplots(1, panel_count, squeeze=False)[0])


def write_plot(path: Path, figure: Figure) -> None:
    for panel in figure.axes:
        panel.grid(alpha=0.3)
        if panel.get_legend_handles_labels()[0]:
            panel.legend()
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    write_output(path, sign_png(buffer.getvalue()))
    print(f"plot: {path}", file=sys.stderr)
