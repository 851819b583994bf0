"""Trial lists that are too long for one block of the reader."""

import random
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from xvecflow.corpus.trials.ids import DatasetIds
from xvecflow.corpus.trials.lists import read_lists, read_trials
from xvecflow.corpus.trials.resolved import resolve
from xvecflow.errors import InputError
from xvecflow.formats import lists
from xvecflow.formats.digests import digest

HEADER = {"l": "label", "e": "enroll", "t": "test", "x": "notes"}


def make_list(draw):
    """Return the text of a list, and each trial's line number, ids and label."""
    pattern = draw.choice(["id{0}/a/{0:05}.wav", "0{0}0", "é{0}", "a-long-name-{0}" + "x" * 30])
    words = draw.choice(["01", ["nontarget", "target"], ["imp", "TGT"]])
    form, count = draw.choice(["let", "etl", "et", "tel", "etxl"]), draw.choice([2, 30, 3000])
    separator, quote = draw.choice(" \t,;"), draw.choice(["", "", '"'])
    header = [separator.join(HEADER[letter] for letter in form)]
    has_header = form in ("tel", "etxl") or draw.random() < 0.4
    lines, trials = draw.choice([[], ["Pilot study", ""]]) + header if has_header else [], []
    for _ in range(draw.randint(228, 330)):
        if draw.random() < 0.03:
            lines.append(draw.choice(["", '# 5" disks', separator * 2, *header * has_header]))
        e, t = draw.randrange(count), draw.randrange(count)
        cells = {"e": pattern.format(e), "t": pattern.format(t), "l": words[(e + t) % 2], "x": "n"}
        lines.append(separator.join(quote + cells[letter] + quote for letter in form))
        trials.append((len(lines), cells["e"], cells["t"], (e + t) % 2 == 1 and "l" in form))
    end = draw.choice(["\n", "\r\n"])
    return end.join(lines) + end * draw.randrange(3), trials


def test_blocks_keep_the_cells_and_line_numbers(tmp_path, monkeypatch):
    for seed in range(60):
        draw = random.Random(seed)
        text, trials = make_list(draw)
        (tmp_path / "trials").write_bytes(text.encode())
        monkeypatch.setattr(lists, "_BLOCK_CHARACTERS", draw.choice([700, 5000, 1 << 19]))
        listed = read_trials(tmp_path / "trials")
        labels = listed.labels or [False] * len(trials)
        assert [*zip(listed.lines, listed.enroll, listed.test, labels, strict=True)] == trials, seed


def test_memory_is_a_small_multiple_of_the_file(tmp_path, monkeypatch):
    ids = [f"id{10000 + n // 10}/abcdefghijk/{n:05}.wav" for n in range(500)]
    path = tmp_path / "trials"
    path.write_text("0 a b\n")
    read_lists(path, None)  # so that imports are not counted
    path.write_text("".join(f"0 {e} {t}\n" for e in ids[:200] for t in ids))
    monkeypatch.setattr(lists, "_BLOCK_CHARACTERS", path.stat().st_size // 10)
    tracemalloc.start()
    try:
        read_lists(path, None)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # A string for every cell would take about six times the file.
    assert peak < 3.5 * path.stat().st_size


def test_only_reading_a_list_imports_pandas(tmp_path):
    code = (
        "import sys, pathlib, xvecflow.backend.stage, xvecflow.workflow.plan, xvecflow.cli\n"
        "from xvecflow.formats.scores import read_scores, write_scores\n"
        "write_scores(path := pathlib.Path(sys.argv[1]), ['a'], ['b'], [0.5]); read_scores(path)\n"
        "sys.exit('pandas' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "scores"], check=True)


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("odd", ["a\\b", "é😀", "x" * 300])
def test_a_long_list_keeps_its_cells_and_hash(tmp_path, labelled, odd):
    enroll = [f"e{n * n % 101}" for n in range(9000)]
    test = [odd, *(f"speaker/{n}.wav" for n in range(8999))]
    labels = [n % 3 == 0 for n in range(9000)] if labelled else None
    ends = [f" {label:d}" for label in labels] if labels else [""] * 9000
    lines = (f"{e} {t}{end}\n" for e, t, end in zip(enroll, test, ends, strict=True))
    (tmp_path / "trials").write_text("".join(lines), encoding="utf-8")
    listed, _, content = read_lists(tmp_path / "trials", None)
    assert (list(listed.enroll), list(listed.test), listed.labels) == (enroll, test, labels)
    assert content == digest([enroll, test, labels], {})
    roster = DatasetIds("all", dict.fromkeys([*test, *enroll], ""))
    side = resolve(listed, roster, roster).enroll
    assert side.names == list(dict.fromkeys(enroll))
    assert side.of_trial.dtype == np.int64
    assert [side.utterances[at][0] for at in side.of_trial] == enroll


def test_an_unknown_id_is_named_at_its_first_line(tmp_path):
    (tmp_path / "trials").write_text("enroll test\n" + "a b\n" * 9000 + "a c\n" * 2)
    roster = DatasetIds("all", {"a": "", "b": ""})
    with pytest.raises(InputError, match="line 9002: 'c' is not in"):
        resolve(read_trials(tmp_path / "trials"), roster, roster)
