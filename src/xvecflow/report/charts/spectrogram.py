"""The spectrogram of one utterance, under the speech detector's decisions."""

import logging
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float32s
from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.samples import Signal
from xvecflow.audio.source import UnusableAudio
from xvecflow.config.features import FeatureSettings
from xvecflow.corpus.utterances import Utterance, from_row
from xvecflow.errors import InputError
from xvecflow.features.front_end import FrontEnd
from xvecflow.formats.quantities import duration
from xvecflow.formats.tsv import read_tsv
from xvecflow.report.charts.drawing import GREEN, WIDTH_INCHES, Chart, Pen, canvas, data_url

logger = logging.getLogger(__name__)

MOST_SECONDS = 15
_IDEAL_SECONDS = 8
_WINDOW_SECONDS = 0.025
_COLUMNS = 800
_RANGE_DB = 70
# Few shades keep the image small.
_SHADES = 24
_WIDE_INCHES = 10.5
_DROPPED = "#d5d8dd"


@dataclass(frozen=True)
class ExampleSpectrogram:
    utterance: str
    chart: Chart | None
    problem: str = ""
    """Why there is no chart."""


def example_utterance(table: Path, settings: FeatureSettings) -> ExampleSpectrogram | None:
    """Draw an utterance from a dataset's utterances.tsv, unless that is empty."""
    utterance = _choose(table)
    if utterance is None:
        return None
    try:
        samples, _ = AudioLoader(settings.sample_rate).stream(utterance.audio)
    except (UnusableAudio, InputError) as error:
        logger.warning("The report has no spectrogram: %s: %s", utterance.audio.location, error)
        return ExampleSpectrogram(utterance.id, None, f"{utterance.audio.location}: {error}")
    return ExampleSpectrogram(utterance.id, _chart(utterance.id, samples, settings))


def _choose(table: Path) -> Utterance | None:
    def cost(row: dict[str, str]) -> tuple[bool, float]:
        return bool(row["command"]), abs(float(row["seconds"]) - _IDEAL_SECONDS)

    best = min(read_tsv(table), key=cost, default=None)
    return from_row(best) if best else None


def _chart(name: str, samples: Signal, settings: FeatureSettings) -> Chart:
    rate, shift = settings.sample_rate, settings.shift_samples
    # The threshold depends on the whole utterance, so the decisions are cut only afterwards.
    speech = FrontEnd(settings).speech(samples)
    kept = speech.mean() if len(speech) else 0.0
    start = samples[: MOST_SECONDS * rate]
    levels, seconds = _levels(start, rate), len(start) / rate
    first = (settings.frame_samples - shift) / 2 if settings.snip_edges else 0
    changes = np.flatnonzero(np.diff(speech[: len(start) // shift + 1], prepend=0, append=0))
    stretches = ((first + changes * shift) / rate).reshape(-1, 2)
    wide, narrow = (
        _draw(levels, seconds, rate, stretches, width) for width in (_WIDE_INCHES, WIDTH_INCHES)
    )
    length = duration(len(samples) / rate)
    extent = f"the first {MOST_SECONDS} s of {length}" if len(start) < len(samples) else length
    description = f"Spectrogram of {name} ({extent}). {kept:.0%} of its frames count as speech."
    key = [(f"speech {kept:.0%}", Pen(GREEN)), (f"dropped {1 - kept:.0%}", Pen(_DROPPED))]
    return Chart(f"{name} ({extent})", wide, description, key, narrow)


def _levels(samples: Float32s, rate: int) -> NDArray[np.float64]:
    """Return [frequency, time] in dB below the loudest point."""
    size = round(_WINDOW_SECONDS * rate)
    emphasised = np.pad(samples[1:] - 0.97 * samples[:-1].astype(np.float64), size // 2 + 1)
    windows = np.lib.stride_tricks.sliding_window_view(emphasised, size)
    windows = windows[np.linspace(0, len(windows) - 1, _COLUMNS).astype(np.intp)]
    decibels = 20 * np.log10(abs(np.fft.rfft(windows * np.hanning(size))) + 1e-12)
    levels: NDArray[np.float64] = decibels.T - decibels.max()
    return levels


def _draw(
    levels: NDArray[np.float64],
    seconds: float,
    rate: int,
    stretches: NDArray[np.float64],
    width: float,
) -> str:
    top = rate / 2000
    strip = (1.03 * top, 0.07 * top)
    with canvas(height=2.8, width=width) as axes:
        shades = matplotlib.colormaps["gray_r"].resampled(_SHADES)
        extent = (0, seconds, 0, top)
        axes.imshow(
            levels, shades, aspect="auto", origin="lower", extent=extent, vmin=-_RANGE_DB, vmax=0
        )
        axes.broken_barh([(0, seconds)], strip, facecolor=_DROPPED)
        axes.broken_barh([(start, end - start) for start, end in stretches], strip, facecolor=GREEN)
        axes.set(xlim=(0, seconds), ylim=(0, sum(strip)))
        axes.set(xlabel="Time (s)", ylabel="Frequency (kHz)")
        axes.spines["left"].set_bounds(0, top)
        axes.grid(visible=False)
        return data_url(axes)
