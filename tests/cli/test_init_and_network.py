import os
import re
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
import yaml
from projects import ROOT

from xvecflow.config.resolve import resolve_config
from xvecflow.corpus.datasets.listing import SourceSettings, list_source


def corpus(folder, speakers, first=0):
    """No audio is opened, so the files may be empty."""
    for speaker in range(first, first + speakers):
        Path(folder, f"s{speaker}").mkdir(parents=True)
        for name in ("a.wav", "b.wav"):
            Path(folder, f"s{speaker}", name).touch()
    return str(Path(folder).absolute())


def resolved(text=None):
    written = yaml.safe_load(text or Path("my.yaml").read_text())
    return resolve_config(written, "my.yaml", ROOT / "config", Path("pin"))[0]


def speakers_of(config, name):
    return {
        u.speaker for u in list_source(SourceSettings(**config.datasets[name].changed())).utterances
    }


def test_init_quotes_any_path_and_its_suggestions_are_valid(xvecflow):
    name = "a: 'b' \"c\" #d\\ {é}🙂"
    speakers = corpus(f"{name}/wav", 6)
    xvecflow("init", name)
    assert {each.path for each in resolved().datasets.values()} == {speakers}
    assert list(resolved().trials) == ["dev", "test"]
    text = re.sub(r"^# (?=[a-z]+: )", "", Path("my.yaml").read_text(), flags=re.M)
    assert resolved(text).models["second"].features.sample_rate == 8000


def test_init_finds_parts_and_the_lists_that_fit_them(xvecflow):
    names = ("Train", "val", "test", "noise", "more")
    train, dev, test, noise, _ = (corpus(f"c/{name}", 3, 10 * n) for n, name in enumerate(names))
    Path("c/val_trials.txt").write_text("1 s10/a.wav s10/b.wav\n0 s10/a.wav s11/a.wav\n")
    Path("c/trials.txt").write_text("1 nobody/a.wav nobody/b.wav\n")
    said, config = xvecflow("init", "c"), resolved()
    assert [each.path for each in config.datasets.values()] == [train, dev, test]
    assert [each.file for each in config.trials.values()] == [f"{dev}_trials.txt", None]
    assert noise in str(config.augment.noise)
    assert "nobody/a.wav" in said.err
    assert "not used: more" in said.err


def test_init_holds_out_a_dev_set_where_there_is_none(xvecflow):
    train, _ = corpus("c/train", 8), corpus("c/test", 2, 10)
    xvecflow("init", "c")
    config = resolved()
    assert [(config.datasets[n].path, config.datasets[n].part) for n in ("train", "dev")] == [
        (train, ("train", "test")),
        (train, "dev"),
    ]
    trained, held_out = speakers_of(config, "train"), speakers_of(config, "dev")
    assert sorted([*trained, *held_out]) == [f"s{n}" for n in range(8)]
    assert len(held_out) == 2
    assert list(config.trials) == ["dev", "test"]


@pytest.mark.parametrize(
    ("form", "place", "status"),
    [
        ("DR{n}/F{n}{k}/SA{take}.WAV", "2", 0),
        ("wav/north{n}/F{n}{k}/{take}.wav", "3", 0),
        ("recordings/{take}_F{n}{k}_0.wav", "'*_{speaker}_*'", 1),
        ("{n}/{n}_F{n}{k}_{take}.wav", "'*_{speaker}_*'", 0),
    ],
)
def test_init_proposes_the_speakers_place_and_takes_it(xvecflow, form, place, status):
    for n, k, take in product(range(6), "ab", range(2)):
        file = Path("c", form.format(n=n, k=k, take=take))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    proposal = f"are F0a, F0b, F1a, F1b, F2a, ..., add --speaker-from {place}."
    assert proposal in xvecflow("init", "c", status=status).err
    said = xvecflow("init", "c", "--force", "--speaker-from", place.strip("'"))
    assert "speakers: F0a, F0b, F1a" in said.out
    assert not said.err
    found = [name for part in ("train", "dev", "test") for name in speakers_of(resolved(), part)]
    assert sorted(found) == [f"F{n}{k}" for n in range(6) for k in "ab"]
    assert "{speaker} once" in xvecflow("init", "c", "--force", "--speaker-from", "x", status=1).err


def test_init_takes_the_tables_of_a_common_voice_folder(xvecflow):
    Path("en/clips").mkdir(parents=True)
    for part in ("train", "dev", "test"):
        rows = [f'{part}{n // 2}\t{part}{n}.mp3\t"Hi\n' for n in range(4)]
        Path(f"en/{part}.tsv").write_text("client_id\tpath\tsentence\n" + "".join(rows))
        Path(f"en/clips/{part}0.mp3").touch()
    assert not xvecflow("init", "en").err
    assert speakers_of(resolved(), "dev") == {"dev0", "dev1"}
    assert list(resolved().trials) == ["dev", "test"]


def test_init_takes_a_kaldi_directory_and_allows_its_commands_only_when_told(xvecflow):
    Path("data").mkdir()
    Path("data/wav.scp").write_text("".join(f"u{n} cat {n}.wav |\n" for n in range(12)))
    Path("data/utt2spk").write_text("".join(f"u{n} s{n // 2}\n" for n in range(12)))
    assert "--allow-commands" in xvecflow("init", "data", status=1).err
    assert "12 utterances of 6" in xvecflow("init", "data", "--allow-commands").out
    assert resolved().allow_commands


def test_init_writes_nothing_that_cannot_work_and_overwrites_only_when_told(xvecflow):
    assert "at least 6 speakers" in xvecflow("init", corpus("few", 3), status=1).err
    assert not Path("my.yaml").exists()
    Path("my.yaml").write_text("mine")
    assert "--force" in xvecflow("init", corpus("enough", 6), status=1).err
    assert Path("my.yaml").read_text() == "mine"
    xvecflow("init", "enough", "--force")
    assert resolved().datasets


def test_init_warns_of_folders_that_may_be_no_speakers(xvecflow):
    assert not xvecflow("init", corpus("c", 6)).err
    corpus("c/train-clean-100", 2), corpus("c/noise", 1)
    assert "taken for speakers: noise, train-clean-100." in xvecflow("init", "c", "--force").err


def test_what_is_typed_first_is_answered_or_corrected(xvecflow):
    assert re.fullmatch(r"xvecflow \d\S+\n", xvecflow("--version").out)
    assert "ENROLLED FILES" in xvecflow("identify", "-h").out
    Path("old").mkdir()
    Path("old/final.raw").write_text("<Nnet3>")
    for arguments, message in [
        (("identify", "old", "a.wav"), "identify SYSTEM ENROLLED FILES"),
        (("embed", "old/final.raw", "a.wav"), "Name its folder, old."),
        (("network", "old/final.raw"), "is truncated"),
        (("export", "old", "--onnx", "old/final.raw"), "ends in .onnx"),
        (("export", "old", "--kaldi", "new", "--onnx", "old/model"), "ends in .onnx"),
    ]:
        assert message in xvecflow(*arguments, status=1).err


def test_shipped_profiles_and_recipes_are_found_unless_the_user_has_them(xvecflow, monkeypatch):
    commands = []
    monkeypatch.setattr(os, "execv", lambda _, command: commands.append(command[5:]))
    Path("config").mkdir()
    Path("config/sitw.yaml").touch()
    unchanged = ["config/sitw.yaml", "config/absent.yaml", "features"]
    xvecflow("run", "--profile=profiles/slurm", "--configfile", "config/voxceleb.yaml", *unchanged)
    shipped = [f"--profile={ROOT}/profiles/slurm", "--configfile", f"{ROOT}/config/voxceleb.yaml"]
    assert commands == [shipped + unchanged]

    Path("mine.yaml").write_text("corpora: {")
    said = xvecflow("plan", "--configfile", "config/librispeech.yaml", "mine.yaml", status=1)
    assert "mine.yaml, line 1" in said.err


def test_no_config_file_or_setting_is_dropped(xvecflow, monkeypatch):
    monkeypatch.setattr(os, "execv", lambda *_: pytest.fail("Snakemake was started"))
    for flag, arguments in [
        ("--configfile", "run --configfile a.yaml --configfiles=b.yaml"),
        ("--config", "run -C a=1 --config b=2"),
        ("--configfile", "plan --configfile a.yaml b.yaml --configfile c.yaml"),
    ]:
        assert f"{flag} is given twice" in xvecflow(*arguments.split(), status=1).err
    said = xvecflow("plan", "--config", "preset=small", "network={", status=1)
    assert "--config network={: should be KEY=VALUE" in said.err


def test_network_gives_the_tdnn_of_the_paper(xvecflow):
    said = xvecflow("network", "tdnn", "--feat-dim", 24, "--speakers", 10, "--json").json
    layers = {each["name"]: each for each in said["layers"]}
    assert layers["tdnn1"]["parameters"] == (5 * 24 + 1) * 512
    assert [layers[f"tdnn{n}"]["context"] for n in (1, 2, 3)] == [[-2, 2], [-4, 4], [-7, 7]]
    marks = [layers[name]["extractable"] for name in ("tdnn5", "stats", "tdnn7.affine", "output")]
    assert marks == [False, True, True, False]
    assert re.search(r"^tdnn6.affine +512 .*auto", xvecflow("network", "tdnn").out, re.M)
    assert "Did you mean 'etdnn'" in xvecflow("network", "edtnn", status=1).err


@pytest.mark.parametrize("path", sorted(ROOT.glob("config/networks/*")), ids=lambda p: p.stem)
def test_network_accounts_for_every_parameter(xvecflow, path):
    said = xvecflow("network", path, "--json").json
    assert sum(each["parameters"] for each in said["layers"]) == said["parameters"]
    assert sum(each["chosen"] for each in said["layers"]) == 1


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [(["--help"], {"numpy", "pydantic", "rich", "torch"}), (["network", "tdnn"], {"torch"})],
)
def test_quick_commands_import_little_and_bear_a_closed_pipe(arguments, absent):
    command = [sys.executable, "-Ximporttime", Path(sys.executable).with_name("xvecflow")]
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*command, *arguments], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    lines = done.stderr.splitlines()
    imported = {line.split()[-1] for line in lines}
    assert all(line.startswith("import time:") for line in lines)
    assert "typer" in imported
    assert not imported & absent
