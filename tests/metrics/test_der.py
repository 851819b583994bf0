"""DER and JER against other tools', and the files that they are read from."""

import numpy as np
import pytest
from mdeval import scoring as mdeval
from mdeval.utils import Segment as Stretch
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate, JaccardErrorRate

from xvecflow.errors import InputError
from xvecflow.formats.rttm import Turn, format_rttm, read_rttm, read_speaker_counts, read_uem
from xvecflow.metrics.der import compare, jaccard_errors, total_errors, total_jaccard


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


def by_speaker(turns):
    grouped = {}
    for start, end, speaker in turns:
        grouped.setdefault(speaker, []).append({"TBEG": start, "TEND": end, "TDUR": end - start})
    return grouped


@pytest.mark.parametrize("collar", [0, 0.25, 1])
@pytest.mark.parametrize("overlap", [True, False])
def test_every_kind_of_error_is_md_evals(monkeypatch, collar, overlap):
    random = np.random.default_rng(1)
    for number in range(40):
        reference, found = random_turns(random, "abcd"), random_turns(random, "vwxyz")
        if number % 3 == 0:
            # A speaker who overlaps themselves, and a turn of no length.
            (start, end, name), instant = reference[0], random.uniform(0, 62)
            reference += [Turn((start + end) / 2, end + 1, name), Turn(instant, instant, name)]
        scored = [(3.0, 20.0), (31.5, 55.0)] if number % 2 else None
        extent = min(turn.start for turn in reference), max(turn.end for turn in reference)
        uem = [Stretch(*span) for span in scored or [extent]]
        given = "file", "1", by_speaker(reference), by_speaker(found), uem
        _, matched = mdeval.score_speaker_diarization(*given)
        # NIST's script matches speakers before it removes anything. This port matches after.
        with monkeypatch.context() as patch:
            patch.setattr(mdeval, "map_speakers", lambda _, matched=matched: matched)
            theirs, _ = mdeval.score_speaker_diarization(*given, collar, not overlap)
        keys = "SCORED_SPEAKER", "MISSED_SPEAKER", "FALARM_SPEAKER", "SPEAKER_ERROR"
        ours = compare(reference, found, scored, collar, overlap, "md-eval").errors
        assert ours == pytest.approx([theirs[key] for key in keys], abs=1e-4)


def test_without_a_uem_md_eval_scores_only_the_references_extent():
    reference = [Turn(10, 30, "a"), Turn(30, 50, "b")]
    found = [Turn(0, 30, "x"), Turn(30, 60, "y")]
    assert compare(reference, found, collar=0).errors.rate == 0.5
    assert compare(reference, found, collar=0, definition="md-eval").errors.rate == 0
    assert compare(reference, found, [(0, 60)], 0, definition="md-eval").errors.rate == 0.5
    assert compare([], found, [(0, 60)], definition="md-eval").errors == (0, 0, 0, 0)


def test_md_eval_matches_speakers_before_it_removes_collars():
    """The second answer is that of md-eval.pl, version 22."""
    reference = [Turn(0, 2, "long"), *(Turn(n, n + 0.75, "brief") for n in (2, 3, 4, 5))]
    found = [Turn(0, 5.75, "x")]
    assert compare(reference, found) == ((2.5, 0, 0, 1.0), {"x": "long"})
    assert compare(reference, found, definition="md-eval") == ((2.5, 0, 0, 1.5), {"x": "brief"})


def test_jer_weighs_speakers_equally_and_only_within_the_uem():
    reference = [Turn(0, 8, "a"), Turn(8, 10, "b"), Turn(10, 11, "c")]
    found = [Turn(0, 9, "x"), Turn(9, 10, "y"), Turn(20, 30, "extra")]
    whole = jaccard_errors(reference, found)
    assert whole == pytest.approx((3, 1 / 9 + 1 / 2 + 1))
    part = jaccard_errors(reference, found, [(0, 4)])
    assert part == (1, 0)
    assert total_jaccard([whole, part]).rate == pytest.approx(whole.summed / 4)
    assert jaccard_errors(reference, []).rate == 1
    assert jaccard_errors([], found).rate is None


def test_jer_matches_speakers_by_their_jaccard_index_as_dscore_does():
    # x shares more time with a, but a greater part of b's.
    reference = [Turn(0, 100, "a"), Turn(100, 104, "b")]
    assert jaccard_errors(reference, [Turn(94, 104, "x")]) == pytest.approx((2, 1 + 0.6))


def test_jer_is_pyannotes_where_the_matching_is_plain_and_never_higher():
    random = np.random.default_rng(2)
    for number in range(20):
        reference = random_turns(random, "abcd")
        late = [Turn(start + 0.3, end + 0.3, name.upper()) for start, end, name in reference[1:]]
        scored = [(3.0, 20.0), (31.5, 55.0)] if number % 2 else None
        uem = Timeline([Segment(*span) for span in scored or [(0, 61)]])
        for found in (late, random_turns(random, "vwxyz")):
            theirs = JaccardErrorRate()(annotation(reference), annotation(found), uem=uem)
            ours = jaccard_errors(reference, found, scored).rate
            assert ours == pytest.approx(theirs) if found is late else ours <= theirs + 1e-9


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


def test_a_folder_is_read_as_its_files_and_an_empty_one_names_a_silent_recording(tmp_path):
    turns = [Turn(0, 1, "ann")]
    (tmp_path / "day 2").mkdir()
    (tmp_path / "any name.RTTM").write_text(format_rttm("a", turns))
    (tmp_path / "day 2/b.rttm").write_text(format_rttm("b", turns))
    (tmp_path / "day%201%2Fquiet.rttm").touch()
    (tmp_path / "._b.rttm").write_bytes(b"\0\5\x16\7")
    (tmp_path / "a.uem").write_text("a 1 0 9\n")
    assert read_rttm(tmp_path) == {"a": turns, "b": turns, "day 1/quiet": []}
    assert read_uem(tmp_path) == {"a": [(0, 9)]}
    with pytest.raises(InputError, match=r"day 2: is a folder with no \.uem file"):
        read_uem(tmp_path / "day 2")
    (tmp_path / "old.rttm").write_text(format_rttm("b", turns))
    with pytest.raises(InputError, match=r"old\.rttm: has lines for .* 'b', as .*b\.rttm does"):
        read_rttm(tmp_path)
