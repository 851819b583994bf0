"""Making a system for the user's own audio out of another: new centring, calibration and dev
scores on the same network."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xvecflow.analysis.cross_validation import CrossValidation, cross_validate
from xvecflow.backend.evaluation import read_choice, write_choice
from xvecflow.backend.refitting import LabelledTrials, Tuned, centre_of, refit
from xvecflow.corpus.trials.maker import make_trials
from xvecflow.corpus.utterances import Listing, Utterance
from xvecflow.errors import InputError
from xvecflow.formats.atomic import atomic_folder
from xvecflow.formats.checksums import write_checksums
from xvecflow.formats.quantities import counted
from xvecflow.formats.table import Column
from xvecflow.models.pretrained.import_description import BACKEND
from xvecflow.progress import showing_progress
from xvecflow.recognition.datasets import EmbeddedDataset, embed_dataset, list_labelled
from xvecflow.recognition.speech import OneChannel
from xvecflow.recognition.system import System
from xvecflow.system.stage import write_calibration

logger = logging.getLogger(__name__)

# Cross-validation needs two folds, each with both kinds of trial.
FEWEST_SPEAKERS, FEWEST_WITH_TARGETS = 4, 2
_ENOUGH_SPEAKERS = 20
_MOST_TRIALS = 400_000


class Calibrated(NamedTuple):
    speakers: int
    utterances: int
    is_recentred: bool
    lowest_rate: float
    """The lowest false-accept rate that the new dev scores support."""
    validation: CrossValidation


def list_for_calibration(dataset: Path, allow_commands: bool) -> Listing:
    """List the labelled utterances, and refuse too few before any is embedded."""
    listing = list_labelled(dataset, allow_commands=allow_commands)
    labelled = [each for each in listing.utterances if each.speaker]
    if unlabelled := len(listing.utterances) - len(labelled):
        logger.warning(
            "%s: left out %s with no speaker.", dataset, counted(unlabelled, "utterance")
        )
    _require_speakers(labelled, str(dataset))
    return replace(listing, utterances=labelled)


def _require_speakers(utterances: Sequence[Utterance], name: str, which: str = "") -> None:
    sizes = Counter(each.speaker for each in utterances).values()
    several = sum(size > 1 for size in sizes)
    if len(sizes) < FEWEST_SPEAKERS or several < FEWEST_WITH_TARGETS:
        raise InputError(
            f"{name}: has {counted(len(sizes), 'speaker')}{which}, {several} of them with more "
            f"than one recording. Calibration needs at least {FEWEST_SPEAKERS} and "
            f"{FEWEST_WITH_TARGETS}, and is much better with {_ENOUGH_SPEAKERS}. Add recordings."
        )


def labelled_trials(embedded: EmbeddedDataset, name: str) -> LabelledTrials:
    """Draw trials as the workflow does for a dataset without a list, but many more."""
    _require_speakers(embedded.utterances, name, " with usable audio")
    made = make_trials(embedded.utterances, name, most=_MOST_TRIALS, balanced=False)
    for note in made.notes:
        logger.warning("%s", note)
    rows = {each.id: row for row, each in enumerate(embedded.utterances)}
    enroll, test = (np.array([rows[each] for each in side]) for side in (made.enroll, made.test))
    speakers = Column.of(embedded.speakers).codes
    return LabelledTrials(
        name, embedded.xvectors, embedded.seconds, speakers, enroll, test, embedded.qualities
    )


def calibrate_system(
    system: System, listing: Listing, name: str, output: Path, centre: bool, channel: OneChannel
) -> Calibrated:
    """Write the new system into `output`. `name` is that of the dataset in `listing`."""
    from xvecflow.system.importing import import_system

    stored = system._stored
    old = Tuned(stored.backend, stored.calibration, stored.dev_scores)
    if centre and centre_of(old.backend) is None:
        logger.warning("%s: its back end subtracts no mean, so none is refitted.", system.folder)
        centre = False
    with atomic_folder(output) as folder:
        # This comes first, so that a folder that cannot be written costs no embedding. Opening the
        # system has settled the trust in any code.
        import_system(system.folder, folder, trust_code=True)
        data = labelled_trials(embed_dataset(system, listing, name, channel), name)
        with showing_progress("Calibrating"):
            validation, new = cross_validate(old, data, centre), refit(old, data, centre)
        assert new.calibration
        assert new.dev_scores
        if not any(new.calibration.slopes):
            raise InputError(
                f"{name}: the system is no better than chance on it, so there is nothing to "
                "calibrate. Check that its labels are speakers."
            )
        new.backend.save(folder / BACKEND)
        new.dev_scores.save(folder)
        write_calibration(folder, new.calibration)
        changes = {"model": output.resolve().name, "calibrated": True}
        write_choice(folder, read_choice(folder).model_copy(update=changes))
        write_checksums(folder)
    if (speakers := len(data.speaker_means)) < _ENOUGH_SPEAKERS:
        logger.warning(
            "%s: has only %d speakers, so the calibration and its measured errors are rough. "
            "Use %d or more if you can.",
            *(name, speakers, _ENOUGH_SPEAKERS),
        )
    is_recentred = new.backend is not old.backend
    if is_recentred and stored.diarization.threshold is not None:
        logger.warning(
            "%s: keeps a threshold for diarization that was tuned with the old centring. To "
            "diarize as before, use %s, or calibrate with --keep-centring.",
            *(output, system.folder),
        )
    lowest = new.dev_scores.for_enrollment(1).lowest_rate
    return Calibrated(speakers, len(data.vectors), is_recentred, lowest, validation)
