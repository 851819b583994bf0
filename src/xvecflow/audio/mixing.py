"""Taking one channel or mixing them all, and noticing when the mix loses something."""

from collections.abc import Iterator

import numpy as np

from xvecflow.audio.samples import Samples
from xvecflow.audio.source import UnusableAudio

CANCELLED = "mixing the channels cancels the signal; choose one channel"
SIDES_MIXED = (
    "the channels differ like the two sides of a call, and were mixed; choose a channel, or 'each'"
)
NOT_KALDIS_CHANNEL = (
    "the channels were mixed, where Kaldi takes the first; set the dataset's 'channel' to 1 to do "
    "as Kaldi does, to 'each' for the two sides of a call, or to 'mix'"
)

# The mix of unrelated channels keeps 1 / channels of their power. Below a tenth of that, the
# channels cancel each other.
_CANCELLED_SHARE = 0.1

_FRAME_SECONDS = 0.1
_FEWEST_FRAMES = 10
_FLOOR_POWER = 1e-9
# Calls with 9 dB or more between the near and the far talker lie above this, and two microphones
# in a room, or music, nearly always below.
_SIDES_CONTRAST_DB = 12.0
# A channel is idle if it is this far below the loudest, or if its power hardly varies, like hiss.
_IDLE_SHARE = 1e-3
_STEADY_VARIATION = 0.5


class Mixer:
    def __init__(self, channels: int, channel: int | None, rate: int) -> None:
        if channel is not None and not 0 <= channel < channels:
            raise UnusableAudio(
                f"no such channel: channel {channel + 1} was asked for, counting from 1, "
                f"and the audio has {channels}"
            )
        self._channels = channels
        self._channel = 0 if channels == 1 else channel
        self._energy_in = self._energy_out = 0.0
        self._contrast = _ChannelContrast(channels, rate) if self._channel is None else None

    def mono(self, blocks: Iterator[Samples]) -> Iterator[Samples]:
        for block in blocks:
            if self._contrast is None:
                yield np.ascontiguousarray(block[:, self._channel])
                continue
            with np.errstate(all="ignore"):  # non-finite samples are reported by the caller
                mix = block[:, 0].copy()
                for other in block.T[1:]:
                    mix += other
                self._energy_in += float(np.vdot(block, block))
                self._energy_out += float(np.vdot(mix, mix))
                self._contrast.add(block)
                mix /= self._channels
            yield mix

    @property
    def warnings(self) -> list[str]:
        if self._energy_out < _CANCELLED_SHARE * self._energy_in:
            return [CANCELLED]
        differ = self._contrast is not None and self._contrast.decibels > _SIDES_CONTRAST_DB
        return [SIDES_MIXED] if differ else []


class _ChannelContrast:
    """How far the balance of two channels swings between the times when each is loud.

    This is the symmetric KL divergence between their power over time. It ignores gain and
    delay, so it is small for microphones that hear one scene, however little they correlate.
    """

    def __init__(self, channels: int, rate: int) -> None:
        self._frame = round(_FRAME_SECONDS * rate)
        self._unframed = np.zeros((channels, 0), np.float32)
        self._frames = 0
        self._power, self._squared_power = np.zeros(channels), np.zeros(channels)
        self._weighted_levels = np.zeros((channels, channels))

    def add(self, block: Samples) -> None:
        rows = np.empty((block.shape[1], self._unframed.shape[1] + len(block)), np.float32)
        np.concatenate([self._unframed, block.T], axis=1, out=rows)
        count = rows.shape[1] // self._frame
        self._unframed = rows[:, count * self._frame :]
        frames = rows[:, : count * self._frame].reshape(len(rows), count, self._frame)
        power = frames.var(axis=2).astype(np.float64) + _FLOOR_POWER
        self._frames += count
        self._power += power.sum(axis=1)
        self._squared_power += (power**2).sum(axis=1)
        self._weighted_levels += power @ (10 * np.log10(power)).T

    @property
    def decibels(self) -> float:
        """The contrast of the two channels that differ most, leaving out idle ones."""
        if self._frames < _FEWEST_FRAMES or not np.isfinite(self._power).all():
            return 0.0
        variation = self._frames * self._squared_power / self._power**2 - 1
        active = (self._power > _IDLE_SHARE * self._power.max()) & (variation > _STEADY_VARIATION)
        # Row i holds every channel's mean level while channel i is loud.
        levels = self._weighted_levels / self._power[:, None]
        lead = levels.diagonal()[:, None] - levels
        return float((lead + lead.T)[np.ix_(active, active)].max(initial=0))
