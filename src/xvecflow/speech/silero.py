"""Silero's neural speech detector, with the weights from its makers' package."""

import math
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xvecflow.audio.samples import Samples, Signal, at_rate, resample
from xvecflow.config.features import VadSettings
from xvecflow.errors import InputError
from xvecflow.onnx_sessions import cpu_session
from xvecflow.speech.regions import Regions, joined

RATE = 16000
# The network decides every 32 ms, and also takes the last samples of the step before.
_STEP, _CONTEXT = 512, 64
_STEPS_PER_CALL = 512
_STATE = (1, 1, 128)

# In log odds: how far below a recording's median speech the onset threshold lies, that threshold's
# upper limit, and how far the probability may fall before speech ends.
_BELOW_USUAL, _STRICTEST, _HYSTERESIS = 5.0, 3.0, 0.8
_LONGEST_GAP, _SHORTEST_SPEECH, _PADDING = 0.1, 0.25, 0.15
# Audio has speech only if its probability reaches this multiple of the threshold, for this long.
_SURE, _LEAST_SURE_SECONDS = 1.8, 0.5
# Speech in a hall may never be sure, but it lasts. It counts if it reaches this multiple for half
# of the recording and for this long, and the peak's multiple once.
_FAINT, _LEAST_FAINT_SECONDS, _FAINT_PEAK = 0.4, 1.8, 1.6
# A word or a syllable counts if this many steps, and this share of the audible ones, reach this
# probability. A long recording offers more chances, such as a sneeze, so its peak must be higher.
_BRIEF_STEPS, _BRIEF_SHARE, _BRIEF_PROBABILITY = 2, 0.4, 0.9
_LONG_SECONDS, _LONG_PEAK = 3.0, 0.995
# Steps within 20 dB of the loudest are audible. A beep keeps within 1 dB for several of them.
_AUDIBLE_POWER, _BEEP_RATIO, _BEEP_STEPS = 0.01, 1.26, 4


def detect(samples: Signal, rate: int, settings: VadSettings) -> Regions:
    found, seconds = probabilities(at_rate(samples, rate, RATE)), len(samples) / rate
    least = settings.probability
    sure, faint = (_seconds_at(found, multiple, least) for multiple in (_SURE, _FAINT))
    # A bark or a sneeze passes the threshold too, but its probability is high only for a moment.
    if sure and sure >= min(_LEAST_SURE_SECONDS, seconds / 4):
        threshold = _threshold(found, least)
    elif faint >= max(_LEAST_FAINT_SECONDS, seconds / 2) and _seconds_at(found, _FAINT_PEAK, least):
        threshold = _FAINT * least
    else:
        return joined([])
    return joined(to_regions(found, threshold).clip(0, seconds))


def sure_seconds(samples: Samples, rate: int, settings: VadSettings) -> float:
    return _seconds_at(probabilities(resample(samples, rate, RATE)), _SURE, settings.probability)


def _seconds_at(probabilities: NDArray[np.float32], multiple: float, least: float) -> float:
    """Return for how long the probability reaches a multiple of `least`, or else near certainty."""
    return np.count_nonzero(probabilities >= min(multiple * least, max(0.99, least))) * _STEP / RATE


def detect_brief(samples: Samples, rate: int) -> Regions:
    """Find speech that is too brief for `detect`, in audio that holds little else."""
    samples = resample(samples, rate, RATE)
    found, seconds = probabilities(samples), len(samples) / RATE
    if len(found) < _BRIEF_STEPS:
        return joined([])
    power = np.pad(samples, (0, -len(samples) % _STEP)).reshape(-1, _STEP).var(axis=1)
    audible = power[power > _AUDIBLE_POWER * power.max()]
    middle = audible[1:-1]
    is_beep = len(middle) >= _BEEP_STEPS and middle.max() < _BEEP_RATIO * middle.min()
    needed = max(_BRIEF_STEPS, _BRIEF_SHARE * len(audible))
    is_clear = seconds <= _LONG_SECONDS or found.max() >= _LONG_PEAK
    if is_beep or not is_clear or np.count_nonzero(found >= _BRIEF_PROBABILITY) < needed:
        return joined([])
    return joined(to_regions(found, 0.5, shortest=1.5 * _STEP / RATE).clip(0, seconds))


def probabilities(samples: Signal) -> NDArray[np.float32]:
    """Return the probability of speech in each step of audio at 16 kHz."""
    hidden, cell = np.zeros(_STATE, np.float32), np.zeros(_STATE, np.float32)
    found, size = [np.zeros(0, np.float32)], _STEPS_PER_CALL * _STEP
    for start in range(0, len(samples), size):
        block = samples[max(0, start - _CONTEXT) : start + size]
        before = 0 if start else _CONTEXT
        block = np.pad(block, (before, -(before + len(block) - _CONTEXT) % _STEP))
        steps = np.lib.stride_tricks.sliding_window_view(block, _CONTEXT + _STEP)[::_STEP]
        given = {"input": steps.copy(), "h": hidden, "c": cell}
        values, hidden, cell = _session().run(["speech_probs", "hn", "cn"], given)
        found.append(values.reshape(-1))
    return np.concatenate(found)


def _threshold(probabilities: NDArray[np.float32], least: float) -> float:
    """Raise the threshold where speech is clear, since less probable frames are then mostly noise
    or music. Distant speech is never clear, so there the threshold stays low."""
    usual = float(np.median(probabilities[probabilities >= least]))
    return max(least, min(_lowered(usual, _BELOW_USUAL), _lowered(0.5, -_STRICTEST)))


def _lowered(probability: float, log_odds: float) -> float:
    return probability / (probability + (1 - probability) * math.exp(log_odds))


def to_regions(
    probabilities: NDArray[np.float32], threshold: float, shortest: float = _SHORTEST_SPEECH
) -> Regions:
    going = probabilities >= _lowered(threshold, _HYSTERESIS)
    runs = np.flatnonzero(np.diff(going, prepend=False, append=False)).reshape(-1, 2)
    onsets = np.append(np.flatnonzero(probabilities >= threshold), len(probabilities))
    # A run that never reaches the onset threshold gets no length, and is dropped.
    runs[:, 0] = onsets[np.searchsorted(onsets, runs[:, 0])]
    regions = joined(runs * (_STEP / RATE), _LONGEST_GAP)
    regions = regions[regions[:, 1] - regions[:, 0] >= shortest]
    return joined(regions + np.array([-_PADDING, _PADDING]))


@cache
def _session() -> Any:
    # Importing the package would import torch.
    package = find_spec("silero_vad")
    folder = Path(package.origin).parent if package and package.origin else Path()
    if not (package and (weights := folder / "data/silero_vad_16k_sequence.onnx").is_file()):
        raise InputError(
            "The detector 'silero' needs its package: pip install --no-deps 'silero-vad>=6.3,<7'"
        )
    return cpu_session(weights, threads=1)
