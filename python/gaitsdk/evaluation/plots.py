"""The DET, CMC and reliability plots of an evaluation."""

import io
from collections.abc import Iterator
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gaitsdk.evaluation.baselines import Regression
from gaitsdk.evaluation.protocol import GALLERY_METHOD, Evaluation

# Okabe and Ito's colours, which most colour-blind readers can distinguish.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#7f7f7f")


def render_plots(evaluation: Evaluation) -> Iterator[tuple[str, str, bytes]]:
    """Yield the name, caption and SVG image of each plot."""
    for name, draw, caption in (
        ("DET", _draw_det, "Lower is better. The dotted line is target_fpir."),
        (
            "CMC",
            _draw_cmc,
            "A decision lists only a few candidates. The regressions rank as the nearest sample does.",
        ),
        (
            "Reliability",
            _draw_reliability,
            "A calibrated method lies on the diagonal. A dot's area is its fraction of the probes.",
        ),
    ):
        figure = Figure(figsize=(4.2, 5))
        axes = figure.add_axes((0.19, 0.36, 0.78, 0.58))
        draw(axes, evaluation)
        axes.set_title(name)
        axes.grid(alpha=0.3)
        axes.legend(loc="upper left", bbox_to_anchor=(-0.1, -0.18), frameon=False, fontsize=9)
        image = io.BytesIO()
        with rc_context({"svg.hashsalt": name}):
            figure.savefig(image, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        yield name, caption, image.getvalue()


def _iterate_methods(evaluation: Evaluation) -> Iterator[tuple[dict[str, list[float]], dict[str, Any]]]:
    for (method, curves), colour in zip(evaluation.curves.items(), COLOURS, strict=False):
        is_gallery = method == GALLERY_METHOD
        yield (
            curves,
            {
                "label": method,
                "color": colour,
                "linewidth": 2.4 if is_gallery else 1.2,
                "zorder": 2 + is_gallery,
            },
        )


def _draw_det(axes: Axes, evaluation: Evaluation) -> None:
    for curves, style in _iterate_methods(evaluation):
        axes.step(curves["fpir"], curves["fnir"], where="post", **style)
    axes.axvline(evaluation.setup["target_fpir"], color="black", linestyle=":", linewidth=1)
    axes.set(
        xscale="log", xlabel="FPIR (non-mated probes accepted)", ylabel="FNIR (mated probes not identified)"
    )
    axes.set_ylim(-0.02, 1.02)


def _draw_cmc(axes: Axes, evaluation: Evaluation) -> None:
    for curves, style in _iterate_methods(evaluation):
        if style["label"] not in tuple(Regression):
            axes.plot(range(1, 1 + len(curves["cmc"])), curves["cmc"], marker=".", **style)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Rank", ylabel="Identification rate")


def _draw_reliability(axes: Axes, evaluation: Evaluation) -> None:
    axes.plot([0, 1], [0, 1], color="black", linestyle=":", linewidth=1)
    for curves, style in _iterate_methods(evaluation):
        if "probability" in curves:
            axes.plot(curves["probability"], curves["share_enrolled"], **style)
            sizes = [4 + 200 * fraction for fraction in curves["share_of_probes"]]
            axes.scatter(curves["probability"], curves["share_enrolled"], sizes, color=style["color"])
    axes.set(xlabel="Predicted probability", ylabel="Fraction mated, at even prior odds")
