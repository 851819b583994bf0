"""A model's history: loss, accuracy, dev EER, and where each epoch's time went."""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from xvecflow.formats.quantities import duration, time_unit
from xvecflow.formats.tsv import read_tsv
from xvecflow.formats.versioned import damaged
from xvecflow.report.charts.drawing import (
    BLACK,
    BLUE,
    DASHED,
    DOTTED,
    GREEN,
    GREY,
    ORANGE,
    SOLID,
    VERMILION,
    Chart,
    Pen,
    canvas,
    data_url,
)

History = dict[str, NDArray[np.float64]]
"""The columns of history.tsv, with NaN for blank cells. Empty if there are no epochs."""

_CURVES = {
    "train": ("train", Pen(GREY, DOTTED, "s")),
    "train_subset": ("train subset", Pen(BLUE, DASHED, "^")),
    "heldout": ("held out", Pen(VERMILION, SOLID, "o")),
}
_ACTIVITIES = {
    "compute": ("computing", BLUE),
    "data_wait": ("waiting for data", ORANGE),
    "validation": ("validating", GREEN),
    "checkpoint": ("saving checkpoints", BLACK),
}
_MOST_MARKED_EPOCHS = 30


def read_history(path: Path) -> History:
    rows = list(read_tsv(path))
    try:
        return {
            column: np.array([float(row[column] or "nan") for row in rows])
            for column in (rows[0] if rows else ())
        }
    except ValueError as error:
        raise damaged(path, error) from error


def training_charts(model: str, history: History) -> list[Chart]:
    if not history:
        return []
    has_dev_eer = np.isfinite(history.get("dev_eer", [])).any()
    return [
        _curve_chart(model, history, "loss", "Cross entropy", 1),
        _curve_chart(model, history, "accuracy", "Chunks classified correctly (%)", 100),
        _time_chart(model, history),
        *([_dev_chart(model, history)] if has_dev_eer else []),
    ]


def _curve_chart(model: str, history: History, measure: str, axis: str, scale: int) -> Chart:
    epochs, key = history["epoch"], []
    marked = slice(None, None, -math.ceil(len(epochs) / _MOST_MARKED_EPOCHS))
    with canvas() as axes:
        for prefix, (label, pen) in _CURVES.items():
            values = scale * history[f"{prefix}_{measure}"]
            known = values[np.isfinite(values)]
            if len(known):
                axes.plot(epochs, values, markevery=marked, ms=3.5, clip_on=False, **pen.options())
                last = f"{known[-1]:.1f}%" if scale == 100 else f"{known[-1]:.2f}"
                key.append((f"{label} {last}", pen))
        axes.set_ylim(0, 100 if scale == 100 else None)
        _label(axes, epochs, axis)
        image = data_url(axes)
    ends = ", ".join(label for label, _ in key)
    description = f"The {measure} of {model} in each epoch. At the end: {ends}."
    return Chart(measure.capitalize(), image, description, key)


def _dev_chart(model: str, history: History) -> Chart:
    known, pen = np.isfinite(history["dev_eer"]), Pen(GREEN, SOLID, "o")
    epochs, eers = history["epoch"][known], history["dev_eer"][known]
    marked = slice(None, None, -math.ceil(len(epochs) / _MOST_MARKED_EPOCHS))
    with canvas() as axes:
        axes.plot(epochs, eers, markevery=marked, ms=3.5, clip_on=False, **pen.options())
        axes.set_ylim(0, 1.1 * eers.max() or 1)
        _label(axes, history["epoch"], "EER (%)")
        image = data_url(axes)
    label = f"last {eers[-1]:.2f}%, lowest {eers.min():.2f}%"
    return Chart("Dev EER", image, f"The dev EER of {model} by epoch: {label}.", [(label, pen)])


def _time_chart(model: str, history: History) -> Chart:
    epochs, key = history["epoch"], []
    spent = np.nan_to_num([history[f"{activity}_seconds"] for activity in _ACTIVITIES])
    unit, seconds_each = time_unit(spent.sum(axis=0).max())
    edges = np.append(epochs - 0.5, epochs[-1] + 0.5)
    tops = spent.cumsum(axis=0) / seconds_each
    with canvas() as axes:
        for (label, colour), seconds, top in zip(_ACTIVITIES.values(), spent, tops, strict=True):
            bottom = top - seconds / seconds_each
            axes.stairs(top, edges, baseline=bottom, fill=True, color=colour, linewidth=0)
            key.append((f"{label} {seconds.sum() / (spent.sum() or 1):.0%}", Pen(colour)))
        if len(epochs) <= _MOST_MARKED_EPOCHS:
            axes.vlines(edges, 0, tops.max(), color="white", linewidth=1.5)
        axes.set_ylim(0, 1.05 * tops.max() or 1)
        axes.grid(visible=False, axis="x")
        _label(axes, epochs, f"Time ({unit})")
        image = data_url(axes)
    shares = ", ".join(label for label, _ in key)
    description = f"Where the {duration(spent.sum())} of training {model} went: {shares}."
    return Chart("Time", image, description, key)


def _label(axes: Axes, epochs: NDArray[np.float64], axis: str) -> None:
    axes.set(xlabel="Epoch", ylabel=axis, xlim=(epochs[0] - 0.6, epochs[-1] + 0.6))
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5], integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]))
