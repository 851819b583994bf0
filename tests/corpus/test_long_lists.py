"""The quick way through long, plain lists gives what the general reader gives."""

import random

import numpy as np
import pytest

from xvecflow.corpus.trials import lists as trials
from xvecflow.corpus.trials.files import read_lists
from xvecflow.corpus.trials.resolved import Roster, resolve
from xvecflow.errors import InputError
from xvecflow.formats import fields
from xvecflow.formats.delimited import numbering
from xvecflow.formats.delimited.columns import read_plain
from xvecflow.formats.digests import digest

FORMS = ["let", "etl", "et", "etl", "let", "tel", "etxl"]
HEADER = {"l": "label", "e": "enroll", "t": "test", "x": "notes"}
SLIPS = [*' \t,;"#{\n\r\0\x0b\x1a\x1c\x7f\\é\xa0\ufeffx1', "", "\n\n", "y" * 300]


def make_list(draw):
    pattern = draw.choice(["id{0}/a/{0:05}.wav", "{0}", "u{0}", "a-long-name-{0}" + "x" * 30])
    words = draw.choice(["01", ["nontarget", "target"], ["imp", "TGT"]])
    form, count, rows = draw.choice(FORMS), draw.choice([2, 30, 3000]), []
    for _ in range(draw.randint(228, 330)):
        e, t = draw.randrange(count), draw.randrange(count)
        cells = {"e": pattern.format(e), "t": pattern.format(t), "l": words[(e + t) % 2], "x": "n"}
        rows.append([cells[letter] for letter in form])
    if draw.random() < 0.15:
        rows.append([words[cell == words[0]] if cell in words else cell for cell in rows[7]])
    if draw.random() < 0.15:
        draw.choice(rows)[draw.randrange(len(form))] = "other"
    if draw.random() < 0.4:
        for at in [draw.randrange(len(rows))] * draw.randrange(2) + [draw.choice([0, 0, 0, 2])]:
            rows.insert(at, [HEADER[letter] for letter in form])
    if draw.random() < 0.2:
        rows.insert(0, draw.choice([["file1", "file2", "id", "wav"], list("ABCD")])[: len(form)])
    end = draw.choice(["\n", "\n", "\r\n"])
    text = end.join(map(draw.choice("  \t,;").join, rows)) + end * draw.randrange(3)
    if draw.random() < 0.4:
        at = draw.choice([0, len(text), *(draw.randrange(len(text)) for _ in range(4))])
        text = text[:at] + draw.choice(SLIPS) + text[at + draw.randrange(2) :]
    return text.encode()


def outcome(path, caplog):
    caplog.clear()
    try:
        listed, _, content = read_lists(path, None)
    except InputError as error:
        return str(error), caplog.messages
    return listed.enroll.names, listed.test.names, list(listed.lines), content, caplog.messages


def test_both_readers_agree(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO")
    path, quick = tmp_path / "trials", []

    def counted(*arguments):
        found = read_plain(*arguments)
        quick.append(found is not None)
        return found

    for seed in range(200):
        draw = random.Random(seed)
        path.write_bytes(make_list(draw))
        monkeypatch.setattr(fields, "_BLOCK_BYTES", draw.choice([700, 5000, 1 << 19]))
        monkeypatch.setattr(numbering, "_SLOT_BITS", draw.choice([1, 12]))
        monkeypatch.setattr(trials, "read_plain", lambda *_: None)
        expected = outcome(path, caplog)
        monkeypatch.setattr(trials, "read_plain", counted)
        assert outcome(path, caplog) == expected, seed
    assert 60 < sum(quick) < len(quick) - 30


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
    roster = Roster("all", dict.fromkeys([*test, *enroll], ""))
    side = resolve(listed, roster, roster).enroll
    assert side.names == list(dict.fromkeys(enroll))
    assert side.of_trial.dtype == np.int64
    assert [side.utterances[at][0] for at in side.of_trial] == enroll


def test_an_unknown_id_is_named_at_its_first_line(tmp_path):
    (tmp_path / "trials").write_text("enroll test\n" + "a b\n" * 9000 + "a c\n" * 2)
    roster = Roster("all", {"a": "", "b": ""})
    with pytest.raises(InputError, match="line 9002: 'c' is not in"):
        resolve(trials.read_trials(tmp_path / "trials"), roster, roster)
