"""The report of a study: one HTML page with Matplotlib charts."""

import io
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from cork_host.dataset.feature_table import FeatureTable
from cork_host.reports.render import to_data_uri, write_page
from cork_host.studies.trials import PAPER_2D, PAPER_3D, Curve, StudySection

INK_COLOR, CORK_COLOR = "#2b2622", "#a9682f"
SERIES_COLORS = [CORK_COLOR, "#2f6f8f", "#5d7f3a", "#8a4f7d", INK_COLOR]


def render_chart(draw: Callable[[Axes], object], width_in: float = 7, height_in: float = 3) -> str:
    """Return the data URI of an SVG chart that `draw` plots. Sizes are in inches."""
    style: dict[Any, Any] = {
        "axes.edgecolor": "#b9b0a6",
        "axes.prop_cycle": f"cycler(color={SERIES_COLORS})",
        "axes.spines.right": False,
        "axes.spines.top": False,
        "font.size": 9,
        "svg.fonttype": "none",
        "svg.hashsalt": "corkgrade",
        # A dollar sign in a grade's name is not mathematics.
        "text.parse_math": False,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure((width_in, height_in), layout="constrained")
        draw(figure.subplots())
        buffer = io.BytesIO()
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return to_data_uri("image/svg+xml", buffer.getvalue())


CHART_WIDTH_IN = 6.2
BAR_HEIGHT_IN = 0.19


def write_study_report(
    path: Path, name: str, examples: FeatureTable, sections: Sequence[StudySection]
) -> None:
    """Write the `sections` of the study of the dataset `name` to the HTML file `path`."""
    labels = examples.labels[examples.is_scored]
    # The error of always predicting the most frequent grade.
    baseline_error = 1 - np.bincount(labels).max() / len(labels)
    write_page(
        path,
        "study.html",
        name=name,
        papers={"2D": PAPER_2D, "3D": PAPER_3D},
        pieces=len(labels),
        grades=examples.grades,
        guessing=baseline_error,
        margin=max(section.best.score.margin for section in sections),
        sections=[
            (section, _render_section_chart(section, baseline_error)) for section in sections
        ],
    )


def _render_section_chart(section: StudySection, baseline_error: float) -> str:
    if section.curve:
        return render_chart(partial(_draw_curve, section.curve), CHART_WIDTH_IN, 3)
    height = 1.2 + BAR_HEIGHT_IN * (len(section.trials) + len(section.rows) / 2)
    return render_chart(partial(_draw_bars, section, baseline_error), CHART_WIDTH_IN, height)


def _draw_bars(section: StudySection, baseline_error: float, axes: Axes) -> None:
    forms, positions = section.forms, np.arange(len(section.rows))
    thickness = 0.75 / len(forms)
    for index, form in enumerate(forms):
        scores = [row[index].score for row in section.rows.values()]
        axes.barh(
            positions + thickness * (index - (len(forms) - 1) / 2),
            [score.error for score in scores],
            thickness,
            xerr=[score.margin for score in scores],
            error_kw={"elinewidth": 0.7, "ecolor": INK_COLOR},
            label=form,
        )
    axes.axvline(baseline_error, color=INK_COLOR, linestyle=":", linewidth=1, label="guessing")
    axes.set_yticks(positions, list(section.rows))
    axes.set(xlim=(0, 1), ylim=(len(positions) - 0.4, -0.6), xlabel="wrong")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    _add_legend(axes)


def _draw_curve(curve: Curve, axes: Axes) -> None:
    for label, (x, y) in curve.lines.items():
        axes.plot(x, y, label=label, marker="o" if len(x) < 20 else "")
    for (label, position), line_style in zip(curve.markers.items(), (":", "--"), strict=False):
        axes.axvline(position, color=INK_COLOR, linestyle=line_style, linewidth=1, label=label)
    axes.set(xlabel=curve.x_label, ylabel=curve.y_label, ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    _add_legend(axes)


def _add_legend(axes: Axes) -> None:
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
