"""From the false-accept rate that a user asks for to a threshold, by a system's dev scores."""

import logging
import math
import shlex
from collections.abc import Collection
from numbers import Integral
from pathlib import Path

from xvecflow.backend.dev_scores import DevScores, ImpostorScores
from xvecflow.errors import InputError
from xvecflow.formats.quantities import counted, percentage

logger = logging.getLogger(__name__)

FalseAccept = float | str
"""A rate, as a fraction such as 0.01, or as text such as "1%"."""

# Up to about this many recordings, non-target scores rise markedly with an enrollment's size.
_SMALL_ENROLLMENT = 4


def parse_false_accept(rate: FalseAccept, threshold: float | None = None) -> float:
    """Return the rate as a fraction. It cannot be given together with a `threshold`."""
    if threshold is not None:
        raise InputError("Give a false-accept rate or a threshold, not both.")
    text = str(rate).strip()
    try:
        value = float(text.removesuffix("%").replace(",", ".")) / (100 if "%" in text else 1)
    except ValueError:
        value = math.nan
    if not 0 < value < 1:
        raise InputError(
            "The false-accept rate should be a percentage like 1%, or a fraction between 0 and 1 "
            f"like 0.01, not '{rate}'."
        )
    if isinstance(rate, str) and "%" not in rate and value >= 0.1:
        logger.warning("The false-accept rate %s is read as %s.", text, percentage(value))
    return value


class Thresholds:
    """The thresholds of the system in `folder`. Each doubt about them is logged only once."""

    def __init__(self, folder: Path, dev_scores: DevScores | None) -> None:
        self._folder, self._dev_scores = folder, dev_scores
        self._warned: set[str] = set()

    def check(self, rate: FalseAccept | None, threshold: float | None) -> float | None:
        """Return any rate as a fraction, or refuse it before time is spent on enrolling."""
        if rate is None:
            return None
        value = parse_false_accept(rate, threshold)
        self._require_dev_scores()
        return value

    def find(self, rate: float, speakers: int = 1, recordings: Collection[int] = (1,)) -> float:
        """Return the score that a stranger reaches against any of `speakers` with this probability.

        `recordings` holds the numbers of recordings that those speakers are enrolled with.
        """
        dev = self._require_dev_scores()
        sizes = set(recordings)
        if not (sizes and all(isinstance(n, Integral) and n >= 1 for n in (speakers, *sizes))):
            raise InputError("The numbers of speakers and of recordings should be 1 or more.")
        used = [dev.for_enrollment(size) for size in sizes]
        # Sharing the rate equally is safe however the scores against the speakers are related.
        found = [each.point(rate / speakers) for each in used]
        asked = f"{percentage(rate)} false accepts"
        asked += f" with {speakers:,} people enrolled" * (speakers > 1)
        if not all(found):
            smallest = min(used, key=lambda each: each.trials)
            raise self._too_small(asked, rate, speakers, smallest)
        point = max(filter(None, found))
        if point.is_rough:
            self._warn(
                f"'{dev.name}' is small for {asked}: the threshold rests on "
                f"{counted(point.errors, 'non-target trial')}, between "
                f"{counted(point.pairs, 'pair')} of speakers. The real rate may be several times "
                "as high. Calibrate on more speakers."
            )
        if (largest := max(dev.by_recordings)) < min(max(sizes), _SMALL_ENROLLMENT):
            self._warn(
                f"its dev scores are for enrollments of {counted(largest, 'recording')}. Larger "
                "ones score higher, so the real false-accept rate may be higher than was asked for."
            )
        return point.threshold

    def forget_warnings(self) -> None:
        self._warned.clear()

    def _require_dev_scores(self) -> DevScores:
        if self._dev_scores is None:
            raise InputError(
                f"{self._folder}: has no dev scores, which a false-accept rate needs. Get them "
                f"from labelled audio like yours, with: {self._calibrate}. Or, for a system of an "
                "earlier run with a 'dev' list, repeat that run with '--forcerun choose_system'."
            )
        return self._dev_scores

    @property
    def _calibrate(self) -> str:
        return f"xvecflow calibrate {shlex.quote(str(self._folder))} DATASET -o NEW"

    def _too_small(self, asked: str, rate: float, speakers: int, dev: ImpostorScores) -> InputError:
        lowest = speakers * dev.lowest_rate
        supported = "support no rate for so many people"
        if lowest < 0.99:
            unit = 10 ** (math.floor(math.log10(lowest)) - 1)
            supported = f"support {percentage(math.ceil(lowest / unit) * unit)} or more"
        return InputError(
            f"{self._folder}: '{self._require_dev_scores().name}' is too small for {asked}. That "
            f"needs at least {math.ceil(round(speakers / rate, 6)) - 1:,} non-target trials, and "
            f"its {dev.trials:,} {supported}. Give a higher rate or a threshold, or use more "
            f"labelled audio, with: {self._calibrate}"
        )

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            logger.warning("%s: %s", self._folder, message)
