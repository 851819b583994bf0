"""The diarization error rate, against pyannote.metrics, and the files that it is read from."""

import numpy as np
import pytest
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate

from xvecflow.errors import InputError
from xvecflow.formats.rttm import Turn, format_rttm, read_rttm, read_speaker_counts, read_uem
from xvecflow.metrics.der import compare, total_errors


def random_turns(random, names):
    """Speakers overlap each other, but not themselves."""
    return [
        Turn(start, end, name)
        for name in names[: random.integers(1, len(names) + 1)]
        for start, end in np.sort(random.uniform(0, 60, 8)).reshape(-1, 2).tolist()
    ]


def annotation(turns):
    made = Annotation()
    for track, turn in enumerate(turns):
        made[Segment(turn.start, turn.end), track] = turn.speaker
    return made


@pytest.mark.parametrize("collar", [0, 0.25])
@pytest.mark.parametrize("overlap", [True, False])
def test_every_kind_of_error_is_pyannotes(collar, overlap):
    random, ours = np.random.default_rng(0), []
    metric = DiarizationErrorRate(collar=2 * collar, skip_overlap=not overlap)
    for number in range(12):
        reference, found = random_turns(random, "abcd"), random_turns(random, "vwxyz")
        scored = [(3.0, 20.0), (31.5, 55.0)] if number % 2 else None
        uem = Timeline([Segment(*span) for span in scored or [(0, 60)]])
        theirs = metric(annotation(reference), annotation(found), uem=uem, detailed=True)
        ours.append(compare(reference, found, scored, collar, overlap).errors)
        expected = [
            theirs[key] for key in ("total", "missed detection", "false alarm", "confusion")
        ]
        assert ours[-1] == pytest.approx(expected, abs=1e-4)
    assert total_errors(ours).rate == pytest.approx(abs(metric))


def test_silence_on_either_side():
    turns = [Turn(1, 3, "a")]
    assert compare(turns, [], collar=0.25).errors == (1.5, 1.5, 0, 0)
    assert compare([], turns).errors == (0, 0, 2, 0)
    assert compare([], []).errors.rate is None
    assert compare(turns, [Turn(1, 3, "x"), Turn(5, 6, "y")]).names == {"x": "a"}


def test_rttm_keeps_names_with_spaces_and_skips_other_kinds_of_line(tmp_path):
    turns = [Turn(0.5, 1.25, "Zoë B"), Turn(1.25, 2, "007")]
    text = format_rttm("a talk", turns)
    assert text.splitlines()[1] == "SPEAKER a%20talk 1 1.250 0.750 <NA> <NA> 007 <NA> <NA>"
    others = ";; remark\nSPKR-INFO a%20talk 1 <NA> <NA> <NA> unknown 007 <NA>\n\n"
    (tmp_path / "a.rttm").write_text(others + text, "utf-16")
    assert read_rttm(tmp_path / "a.rttm") == {"a talk": turns}


@pytest.mark.parametrize(
    ("read", "line", "message"),
    [
        (read_rttm, "a 1 0 30", "should be 'SPEAKER recording"),
        (read_rttm, "SPEAKER a 1 0 -2 <NA> <NA> b <NA> <NA>", "'-2' is not a time"),
        (read_rttm, "SPEAKER a 1 0 2 <NA> <NA> Ann Lee <NA>", "a space in a name as %20"),
        (read_uem, "a 1 30 10", "ends before it starts"),
        (read_speaker_counts, "a 0", "1 or more"),
    ],
)
def test_a_bad_line_is_named(tmp_path, read, line, message):
    (tmp_path / "file").write_text(f"\n{line}\n")
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        read(tmp_path / "file")
