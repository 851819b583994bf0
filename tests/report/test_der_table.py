"""From turns to the figures in the tables, the closing lines and the report."""

import json

import pytest

from xvecflow.analysis.tables import DER_COLUMNS, write_der_table
from xvecflow.config.datasets import RttmSettings
from xvecflow.corpus.recordings import Recording
from xvecflow.diarization.scoring import read_outcome, write_results
from xvecflow.formats.rttm import Turn
from xvecflow.formats.tsv import read_tsv, write_tsv
from xvecflow.report.templating import load_template
from xvecflow.report.timelines import timeline
from xvecflow.workflow.summary import der_lines

TALK = Recording(name="talk", utterances=["u"], reference=[Turn(10, 30, "a"), Turn(30, 50, "b")])
FOUND = [Turn(0, 30, "x"), Turn(30, 60, "y")]


def scored(folder, recording=TALK, threshold=None, **settings):
    outcome, given = folder / "outcome.json", RttmSettings(collar=0, **settings)
    write_results(folder / "talks", outcome, [(recording, FOUND)], given, "m", threshold, "dev")
    return outcome


def shown(outcome):
    """Return the table's row, the closing line and the report's section."""
    table = outcome.with_name("diarization.tsv")
    write_der_table([outcome], table)
    section = load_template("diarization.html", timeline=timeline)
    return *read_tsv(table), der_lines(table)[0], section.render(diarized=[read_outcome(outcome)])


@pytest.mark.parametrize(
    ("settings", "name", "der"),
    [({}, "pyannote", "50.00"), ({"definition": "md-eval"}, "md-eval", "0.00")],
)
def test_every_der_names_its_definition_and_has_a_jer(tmp_path, settings, name, der):
    row, line, section = shown(scored(tmp_path, **settings))
    for each in (row, *read_tsv(tmp_path / "talks/recordings.tsv")):
        assert each["der"] == der
        assert list(each.items())[-2:] == [("jer", "33.33"), ("definition", name)]
    assert f"DER {der}% (" in line
    assert line.endswith(f"{name}'s definition), JER 33.33%")
    for words in (f"{name}'s DER", ">33.33%<", f"DER {der[:-1]}% ({name}); JER 33.3%"):
        assert words in section


def test_without_a_reference_there_is_neither(tmp_path):
    row, _, section = shown(scored(tmp_path, Recording(name="talk", utterances=["u"])))
    for each in (row, *read_tsv(tmp_path / "talks/recordings.tsv")):
        assert each["der"] == each["jer"] == each["definition"] == ""
    assert "pyannote" not in section


def test_the_outcome_and_the_table_of_the_first_release_are_shown_without_a_jer(tmp_path):
    outcome = scored(tmp_path)
    stored = json.loads(outcome.read_text())
    del stored["crc32"], stored["definition"], stored["jaccard"], stored["examples"][0]["jaccard"]
    outcome.write_text(json.dumps(stored))
    row, line, section = shown(outcome)
    assert (row["der"], row["jer"], row["definition"]) == ("50.00", "", "pyannote")
    assert line.endswith("pyannote's definition)")
    assert "DER 50.0% (pyannote)<" in section
    write_tsv(tmp_path / "old.tsv", DER_COLUMNS[:-2], [list(row.values())[:-2]])
    assert der_lines(tmp_path / "old.tsv")[0] == line


@pytest.mark.parametrize(
    ("bounds", "threshold", "stop"),
    [
        ({}, None, "own threshold"),
        ({"min_speakers": 2}, None, "at least 2 speakers, own threshold"),
        ({"max_speakers": 1}, 0.5, "at most 1 speaker, tuned threshold"),
        ({"min_speakers": 1, "max_speakers": 4}, 0.5, "1 to 4 speakers, tuned threshold"),
    ],
)
def test_the_stop_names_bounds_on_the_count(tmp_path, bounds, threshold, stop):
    assert read_outcome(scored(tmp_path, threshold=threshold, **bounds)).stop == stop
