"""A diarized dataset's RTTM files, their errors against the reference, and the summary of both."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from xvecflow.config.datasets import RttmSettings
from xvecflow.corpus.recordings import Recording
from xvecflow.formats.atomic import atomic_path, write_text
from xvecflow.formats.digests import digest
from xvecflow.formats.keys import encode_key
from xvecflow.formats.rttm import Turn, format_rttm
from xvecflow.formats.tsv import write_tsv
from xvecflow.formats.versioned import Format, read_json, write_json
from xvecflow.metrics.der import (
    Definition,
    DerComparison,
    Errors,
    JaccardErrors,
    compare,
    jaccard_errors,
    total_errors,
    total_jaccard,
)

OUTCOME_FORMAT = Format("diarization-outcome", 1, checksummed=True)

_COLUMNS = (
    *("recording", "file", "speakers", "reference_speakers", "der", *Errors._fields),
    *("jer", "definition"),
)
_LONGEST_NAME_BYTES = 200


class Example(BaseModel):
    recording: str
    role: str
    """Why the report shows it: as the best, the median or the worst recording."""
    reference: list[Turn] | None
    found: list[Turn]
    """Our turns. A speaker who was matched to one in the reference has that speaker's name."""
    errors: Errors | None
    """None unless some of the reference's speech was scored."""
    jaccard: JaccardErrors | None = None


class Outcome(BaseModel):
    model: str
    dataset: str
    stop: str
    """What decided the number of speakers, such as `at most 4 speakers, tuned threshold`."""
    tuned_on: str | None
    recordings: int
    empty: int
    """Recordings with no turns."""
    scored: int
    right_count: int
    """Scored recordings with as many speakers as their reference."""
    errors: Errors | None
    collar: float
    score_overlap: bool
    examples: list[Example]
    definition: Definition = "pyannote"
    jaccard: JaccardErrors | None = None
    """None without a reference, and in the files of release 0.1."""


def write_outcome(path: Path, outcome: Outcome) -> None:
    write_json(path, OUTCOME_FORMAT, outcome.model_dump())


def read_outcome(path: Path) -> Outcome:
    return Outcome(**read_json(path, OUTCOME_FORMAT))


class _Result(NamedTuple):
    recording: Recording
    turns: list[Turn]
    comparison: DerComparison | None
    jaccard: JaccardErrors | None

    @property
    def rate(self) -> float | None:
        return self.comparison.errors.rate if self.comparison else None

    @property
    def counts(self) -> tuple[int, int | None]:
        """The number of speakers that were found, and the number in the reference."""
        reference = self.recording.reference
        theirs = None if reference is None else len({turn.speaker for turn in reference})
        return len({turn.speaker for turn in self.turns}), theirs


def against_reference(
    recording: Recording, turns: list[Turn], scoring: RttmSettings
) -> DerComparison:
    reference = recording.reference or []
    return compare(
        reference,
        turns,
        recording.scored,
        scoring.collar,
        scoring.score_overlap,
        scoring.definition,
    )


def write_results(
    output: Path,
    outcome: Path,
    found: Iterable[tuple[Recording, list[Turn]]],
    settings: RttmSettings,
    model: str,
    threshold: float | None,
    tuned_on: str | None,
) -> None:
    """Fill the folder `output`, which is named for the dataset, with a file for each recording."""
    results = [_scored(each, turns, settings) for each, turns in found]
    results.sort(key=lambda each: each.recording.name)
    with atomic_path(output) as folder:
        for each, turns, *_ in results:
            lines = format_rttm(each.file_id or each.name, turns, each.channel)
            write_text(folder / _file_name(each), lines)
        write_tsv(folder / "recordings.tsv", _COLUMNS, (_row(each, settings) for each in results))

    is_counted = any(each.recording.speakers for each in results)
    is_tuned = not is_counted and settings.threshold is None and threshold is not None
    errors = [each.comparison.errors for each in results if each.comparison]
    jaccard = [each.jaccard for each in results if each.jaccard]
    summary = Outcome(
        model=model,
        dataset=output.name,
        stop="given count" if is_counted else _stop(settings, threshold),
        tuned_on=tuned_on if is_tuned else None,
        recordings=len(results),
        empty=sum(not each.turns for each in results),
        scored=len(errors),
        right_count=sum(each.counts[0] == each.counts[1] for each in results),
        errors=total_errors(errors) if errors else None,
        collar=settings.collar,
        score_overlap=settings.score_overlap,
        examples=_examples(results),
        definition=settings.definition,
        jaccard=total_jaccard(jaccard) if jaccard else None,
    )
    write_outcome(outcome, summary)


def _scored(recording: Recording, turns: list[Turn], settings: RttmSettings) -> _Result:
    if recording.reference is None:
        return _Result(recording, turns, None, None)
    jaccard = jaccard_errors(recording.reference, turns, recording.scored)
    return _Result(recording, turns, against_reference(recording, turns, settings), jaccard)


def _stop(settings: RttmSettings, threshold: float | None) -> str:
    """Say how the number of speakers was estimated, and within which bounds."""
    kind = "own" if threshold is None else "tuned" if settings.threshold is None else "given"
    fewest, most = settings.min_speakers, settings.max_speakers
    if fewest and most:
        bounds = str(most) if fewest == most else f"{fewest} to {most}"
    elif fewest or most:
        bounds = f"at least {fewest}" if fewest else f"at most {most}"
    else:
        return f"{kind} threshold"
    return f"{bounds} {'speaker' if (most or fewest) == 1 else 'speakers'}, {kind} threshold"


def _file_name(recording: Recording) -> str:
    """Return a file name for the recording, whose own name may hold slashes or be too long."""
    name = encode_key(recording.name).replace("%2F", "%252F").replace("/", "%2F")
    if len(name.encode("utf-8", "surrogateescape")) > _LONGEST_NAME_BYTES:
        name = f"{name[: _LONGEST_NAME_BYTES // 4]}-{digest(name)}"
    return f"{name}.rttm"


def _row(result: _Result, settings: RttmSettings) -> tuple[object, ...]:
    errors = result.comparison.errors if result.comparison else ()
    seconds = [f"{each:.3f}" for each in errors] or [""] * len(Errors._fields)
    der, jer = _percent(result.rate), _percent(result.jaccard.rate if result.jaccard else None)
    named = result.recording.name, _file_name(result.recording)
    return *named, *result.counts, der, *seconds, jer, settings.definition if errors else ""


def _percent(rate: float | None) -> str:
    return "" if rate is None else f"{100 * rate:.2f}"


def _examples(results: list[_Result]) -> list[Example]:
    rated = sorted((each for each in results if each.rate is not None), key=lambda x: x.rate or 0)
    if len(rated) >= 3:
        shown = [("best", rated[0]), ("median", rated[len(rated) // 2]), ("worst", rated[-1])]
    else:
        shown = [("", each) for each in rated or [each for each in results if each.turns][:3]]
    examples = []
    for role, (recording, turns, comparison, jaccard) in shown:
        found, errors = turns, None
        if comparison:
            # The space keeps an unmatched speaker's name apart from any in the reference.
            names = comparison.names
            errors = comparison.errors if comparison.errors.speech else None
            found = [t._replace(speaker=names.get(t.speaker, f"extra {t.speaker}")) for t in turns]
        examples.append(
            Example(
                recording=recording.name,
                role=role,
                reference=recording.reference,
                found=found,
                errors=errors,
                jaccard=jaccard,
            )
        )
    return examples
