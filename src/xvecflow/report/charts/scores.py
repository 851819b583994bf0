"""Histograms of a system's scores."""

import numpy as np

from xvecflow.backend.evaluation import Evaluation
from xvecflow.report.charts.drawing import BLUE, GREY, ORANGE, Chart, Pen, canvas, data_url

_KINDS = {
    "nontarget": ("different speakers", ORANGE),
    "target": ("same speaker", BLUE),
    "unlabelled": ("unlabelled trials", GREY),
}


def score_chart(evaluation: Evaluation) -> Chart:
    edges = np.array(evaluation.histogram.edges)
    centres = (edges[:-1] + edges[1:]) / 2
    key, findings = [], []
    with canvas() as axes:
        for kind, (label, colour) in _KINDS.items():
            counts = np.array(evaluation.histogram.counts.get(kind, []))
            if total := int(counts.sum()):
                shares = 100 * counts / total
                axes.stairs(shares, edges, fill=True, color=colour, alpha=0.45, linewidth=0)
                axes.stairs(shares, edges, color=colour, linewidth=1)
                key.append((f"{label} ({total:,})", Pen(colour)))
                findings.append(f"{label} average about {centres @ counts / total:.2g}")
        axes.set(xlabel="Score", ylabel="Share of trials (%)")
        axes.locator_params(nbins=5, steps=[1, 2, 5])
        image = data_url(axes)
    description = (
        f"Histogram of the scores of {evaluation.model} on the list {evaluation.trials}: "
        f"{'; '.join(findings) or 'no trial was scored'}."
    )
    return Chart(evaluation.trials, image, description, key)
