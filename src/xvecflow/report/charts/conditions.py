"""The chart of a trial list's EER in each condition."""

from xvecflow.analysis.results import UnderConditions
from xvecflow.report.charts.drawing import Chart, Pen, canvas, data_url, numbered_pen

_MOST_SYSTEMS = 7
# The share of the space between two conditions over which their systems are spread.
_SPREAD = 0.6


def condition_chart(trials: UnderConditions) -> Chart:
    rows, names, key = trials.rows[:_MOST_SYSTEMS], list(trials.by_condition), []
    with canvas(height=2.9) as axes:
        for number, row in enumerate(rows):
            style = numbered_pen(number)
            pen = Pen(style.colour, marker=style.marker)
            shift = _SPREAD * ((number + 0.5) / len(rows) - 0.5)
            for place, result in enumerate(row):
                assert result.eer
                if result.eer.interval:
                    axes.vlines(place + shift, *result.eer.interval, color=pen.colour, alpha=0.4)
                axes.plot(place + shift, result.eer.value, clip_on=False, **pen.options())
            key.append((row[0].system.model, pen))
        axes.set_xticks(range(len(names)), names, fontsize=7.5)
        axes.set(xlim=(-0.5, len(names) - 0.5), ylim=(0, None), ylabel="EER (%)")
        axes.grid(axis="x", visible=False)
        image = data_url(axes)
    description = f"The EER on the list {trials.clean.name} in each of: {', '.join(names)}."
    return Chart(trials.clean.name, image, description, key)
