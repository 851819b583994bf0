"""Charts of a system's scores: DET curves on probit axes, and histograms."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray

from xvecflow.analysis.results import ListResults
from xvecflow.analysis.system_name import SystemName
from xvecflow.backend.evaluation import ErrorRates, Evaluation
from xvecflow.report.charts.drawing import (
    BLUE,
    DOTTED,
    GREY,
    ORANGE,
    Chart,
    Pen,
    canvas,
    data_url,
    numbered_pen,
)

MOST_CURVES = 12
# With more systems than this, several models are compared by their chosen ones alone.
_FEW_SYSTEMS = 8

_TICKS_PERCENT = (0.01, 0.1, 1, 5, 20, 50, 80, 95)
_LEAST_RATE = 1e-9

_KINDS = {
    "nontarget": ("different speakers", ORANGE),
    "target": ("same speaker", BLUE),
    "unlabelled": ("unlabelled trials", GREY),
}


@dataclass(frozen=True)
class DetCharts:
    charts: list[tuple[ListResults, Chart]]
    drawn: int
    """How many systems have a curve."""
    only_chosen: bool


def det_charts(lists: list[ListResults]) -> DetCharts:
    """Draw a chart for each list that has rates. A system has the same pen in all."""
    lists = [each for each in lists if each.has_rates]
    results = [result for each in lists for result in each.results]
    systems = {each.system for each in results}
    only_chosen = len(systems) > _FEW_SYSTEMS and len({each.model for each in systems}) > 1
    total_eer: dict[tuple[bool, SystemName], float] = defaultdict(float)
    for each in results:
        if each.eer and (each.leading or not only_chosen):
            total_eer[not each.leading, each.system] += each.eer.value
    ranked = sorted(total_eer, key=lambda key: (key[0], total_eer[key]))[:MOST_CURVES]
    pens = {system: numbered_pen(number) for number, (_, system) in enumerate(ranked)}
    return DetCharts([(each, _chart(each, pens)) for each in lists], len(pens), only_chosen)


def _chart(trials: ListResults, pens: dict[SystemName, Pen]) -> Chart:
    curves = [
        (each, each.evaluation.rates, each.eer.value)
        for each in trials.results
        if each.system in pens and each.evaluation.rates and each.eer
    ]
    limits = _limits([rates.eer for _, rates, _ in curves], trials.results[0].evaluation.count)
    with canvas(height=3.5) as axes:
        _draw_frame(axes, limits)
        for result, rates, _ in reversed(curves):
            _draw_curve(axes, rates, pens[result.system], limits)
        image = data_url(axes)
    key = [(f"{' · '.join(each.system)}: {eer:.2f}%", pens[each.system]) for each, _, eer in curves]
    description = (
        f"DET curves on the list {trials.name}: misses against false alarms. "
        f"The lowest EER is that of {key[0][0]}."
    )
    return Chart(trials.name, image, description, key)


def _limits(eers: list[float], trials: int) -> tuple[float, float]:
    """Return axis limits that span every EER, and no rates much finer than the list can show."""
    low = 0.01 if trials < 200 else 0.0001 if min(eers) < 0.01 and trials > 20_000 else 0.001
    high = 0.5 if max(eers) < 0.2 else 0.8 if max(eers) < 0.6 else 0.95
    return low, high


def _probit(rates: ArrayLike) -> NDArray[np.float64]:
    from scipy.special import ndtri

    probits: NDArray[np.float64] = ndtri(np.clip(rates, _LEAST_RATE, 1 - _LEAST_RATE))
    return probits


def _draw_frame(axes: Axes, limits: tuple[float, float]) -> None:
    ticks = [tick for tick in _TICKS_PERCENT if limits[0] <= tick / 100 <= limits[1]]
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(_probit(np.divide(ticks, 100)), [f"{tick:g}" for tick in ticks])
    span = tuple(_probit(limits))
    axes.set(xlim=span, ylim=span, xlabel="False alarms (%)", ylabel="Misses (%)")
    axes.plot(span, span, linewidth=0.8, **Pen(GREY, DOTTED).options())


def _draw_curve(axes: Axes, rates: ErrorRates, pen: Pen, limits: tuple[float, float]) -> None:
    line, mark = Pen(pen.colour, pen.dashes), Pen(pen.colour, marker=pen.marker)
    axes.plot(_probit(rates.det_false_alarm), _probit(rates.det_miss), **line.options())
    # A system that makes no errors has no curve on these axes, so its mark sits in the corner.
    eer = _probit(np.clip(rates.eer, *limits))
    axes.plot(eer, eer, clip_on=False, zorder=3, markeredgecolor="white", ms=7, **mark.options())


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
