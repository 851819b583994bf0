"""Recognition on onnxruntime: the answers that torch gives, in an installation that lacks it."""

import json
import logging
import os
import re
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import soundfile
from export.model_folders import FEATURES, narrowed, our_model

from xvecflow import InputError, System
from xvecflow.config import cpu
from xvecflow.recognition.speech import SpeechCheck
from xvecflow.system.importing import import_system

ROOT = Path(__file__).resolve().parents[2]
REQUIREMENTS = (ROOT / "envs/recognition.txt").read_text().splitlines()[1:]
DEPENDENCIES = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]

# Only the listed packages, and what they depend on, can be imported. Python reports the others as
# missing if they are None here.
BLOCKING = """
import sys
sys.modules.update(dict.fromkeys(sys.argv.pop(1).split()))
from xvecflow.cli import main
main()
"""


def xvecflow(*arguments, threads=1):
    left_out = [re.split("[<>]", each)[0] for each in set(DEPENDENCIES) - set(REQUIREMENTS)]
    modules = [{"scikit-learn": "sklearn"}.get(name, name) for name in [*left_out, "onnx"]]
    command = [sys.executable, "-c", BLOCKING, " ".join(modules), *map(str, arguments)]
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)


def system_of(folder, xconfig):
    (folder / "model").mkdir()
    import_system(our_model(folder / "model", xconfig), folder / "system")
    return folder / "system"


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    return system_of(tmp_path_factory.mktemp("resnet"), narrowed("resnet6"))


@pytest.fixture(scope="module")
def files(speech):
    return [next(each.rglob("*.opus")) for each in sorted((speech / "dev").iterdir())[:4]]


@pytest.fixture
def on_torch(monkeypatch):
    def open_system(folder):
        with monkeypatch.context() as patch:
            patch.setenv("XVECFLOW_RUNTIME", "torch")
            return System(folder, device="cpu")

    return open_system


def test_the_requirements_are_some_of_the_packages_own():
    assert set(REQUIREMENTS) < set(DEPENDENCIES)


def test_the_published_campplus_has_one_key_and_one_embedding(
    campplus_checkpoint, files, on_torch, tmp_path
):
    import_system(campplus_checkpoint, tmp_path / "cam")
    fast, plain = System(tmp_path / "cam", device="cpu"), on_torch(tmp_path / "cam")
    assert (fast.runtime, plain.runtime) == ("onnxruntime", "torch")
    ours, theirs = fast.enroll(files[0]), plain.enroll(files[0])
    assert np.linalg.norm(ours.xvector - theirs.xvector) < 1e-4 * np.linalg.norm(theirs.xvector)
    # From the release before, which had only torch. Galleries hold it.
    assert ours.model == theirs.model == "7d94d11846bf9bea"


def test_the_published_campplus_in_int8(campplus_checkpoint, files, tmp_path):
    import_system(campplus_checkpoint, tmp_path / "cam")
    done = xvecflow("embed", tmp_path / "cam", *files[:2], "--precision=int8", "--json")
    found = [each["xvector"] for each in json.loads(done.stdout)]
    exact, rounded = (System(tmp_path / "cam", precision=each) for each in ("float32", "int8"))
    for file, xvector in zip(files, found, strict=False):
        expected = exact.embed(file)
        assert 0.01 < np.linalg.norm(xvector - expected) / np.linalg.norm(expected) < 0.08
    # Neither the file before it nor the number of threads matters.
    np.testing.assert_allclose(rounded.embed(files[1]), found[1], atol=1e-4)


def test_a_tdnn_embeds_in_int8_and_diarizes_in_float32(files, tmp_path):
    tdnn = system_of(tmp_path, narrowed("tdnn"))
    exact, rounded = (System(tdnn, precision=each) for each in ("float32", "int8"))
    expected = exact.embed(files[0])
    assert (
        1e-4 < np.linalg.norm(rounded.embed(files[0]) - expected) / np.linalg.norm(expected) < 0.1
    )
    assert rounded.diarize(files[0], speakers=2) == exact.diarize(files[0], speakers=2)


def test_a_gallery_is_kept_and_searched(system, files, on_torch, tmp_path):
    gallery = tmp_path / "people.db"
    assert not xvecflow("enroll", system, gallery, "ann", files[0], "--vad=silero").returncode
    (answer,) = json.loads(xvecflow("identify", system, gallery, files[1], "--json").stdout)
    (expected,) = on_torch(system).identify(gallery, files[1]).candidates
    assert answer["candidates"][0]["score"] == pytest.approx(expected.score, abs=1e-4)


def test_an_earlier_releases_system_verifies(files, on_torch):
    stored = ROOT / "tests/releases/checksums-1/system"
    (answer,) = json.loads(xvecflow("verify", stored, *files[:2], "--json").stdout)
    assert answer["score"] == pytest.approx(on_torch(stored).verify(*files[:2]).score, abs=1e-3)


def test_diarizing_needs_no_folder_once_the_system_is_open(system, files, on_torch, tmp_path):
    opened = System(shutil.copytree(system, tmp_path / "copy"), device="cpu")
    shutil.rmtree(tmp_path / "copy")
    assert opened.diarize(files[0], speakers=2) == on_torch(system).diarize(files[0], speakers=2)


@pytest.mark.parametrize(("threads", "expected"), [(None, 3), (1, 1)])
def test_diarizing_keeps_to_the_threads_given(files, tmp_path, monkeypatch, threads, expected):
    sizes = set()

    def pool(size):
        sizes.add(size)
        return ThreadPoolExecutor(size)

    monkeypatch.setattr("xvecflow.extraction.extractor.cores", lambda: 3)
    monkeypatch.setattr("xvecflow.extraction.extractor.ThreadPoolExecutor", pool)
    ecapa = system_of(tmp_path, narrowed("ecapa512"))
    System(ecapa, device="cpu", threads=threads).diarize(files[0], speakers=2)
    assert sizes == {expected}


def test_files_embedded_at_once_give_the_same_answers_and_warnings(system, files, tmp_path):
    for number, file in enumerate(files):
        samples, rate = soundfile.read(file)
        soundfile.write(tmp_path / f"{number}.wav", samples[rate : rate + rate // 3], rate)
        shutil.copy(file, tmp_path / f"{number}.opus")
    (tmp_path / "2.wav").write_text("no audio")
    alone, together = (xvecflow("embed", system, tmp_path, threads=n) for n in (1, 2))
    assert (alone.returncode, len(alone.stdout.splitlines())) == (1, 7)
    assert "3 recordings, such as" in alone.stderr
    assert (together.stdout, together.stderr) == (alone.stdout, alone.stderr)


def test_what_needs_a_missing_package_says_so(system, files, campplus_checkpoint, tmp_path):
    lstm = system_of(tmp_path, narrowed("tdnn-lstm"))
    assert System(lstm, device="cpu").runtime == "torch"
    for arguments, complaint in [
        (("run",), "The workflow needs the package snakemake"),
        (("diarize", system, files[0]), "Diarization needs the package torch"),
        (("embed", lstm, files[0]), "a layer of the kind Lstm, needs the package torch"),
        (("embed", campplus_checkpoint, files[0]), "torch, which is not installed. Run 'xvecflow"),
        (("embed", "hf://lab/model", files[0]), "hf://lab/model: is no system folder"),
        (("embed", system, files[0], "--precision=bfloat16"), "The precision bfloat16 needs"),
        (("embed", system, files[0], "--precision=int8"), "in int8 needs the package torch"),
    ]:
        done = xvecflow(*arguments)
        assert done.returncode == 1
        assert complaint in done.stderr.splitlines()[-1], done.stderr


def test_a_start_full_of_speech_spares_the_detector_and_a_silent_one_does_not(files, monkeypatch):
    from xvecflow.recognition.inputs import AudioBlock
    from xvecflow.speech import silero

    heard, probabilities = [], silero.probabilities
    monkeypatch.setattr(silero, "probabilities", lambda x: heard.append(len(x)) or probabilities(x))
    settings = FEATURES.with_vad(enabled=False, kind="silero")
    samples = np.concatenate([soundfile.read(each, dtype="float32")[0] for each in files[:2]])
    for given, is_spared in ((samples, True), (np.pad(samples, (48000, 0)), False)):
        check = SpeechCheck(settings, 0.5, None)
        assert check.speech(AudioBlock(0, given, True)).all()
        assert check.is_enough_to_decide
        assert (heard[-1] < len(given)) == is_spared


@pytest.mark.parametrize("flags", ["avx2 avx512_vnni", "avx2 amx_bf16"])
def test_a_precision_that_the_cpu_lacks_is_warned_of(system, files, monkeypatch, caplog, flags):
    monkeypatch.setattr(cpu, "cpu_flags", lambda: frozenset(flags.split()))
    with caplog.at_level(logging.WARNING):
        System(system, precision="int8")
        rounded = System(system, device="cpu", precision="bfloat16").embed(files[0])
    assert "int8 covers only 0%" in caplog.text
    assert ("no VNNI" in caplog.text) == ("vnni" not in flags)
    assert ("no bfloat16" in caplog.text) == ("bf16" not in flags)
    exact = System(system, device="cpu").embed(files[0])
    assert 1e-4 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.1


def test_bad_choices_are_named(system, monkeypatch):
    with pytest.raises(InputError, match="float32, bfloat16 or int8, not 'int4'"):
        System(system, precision="int4")
    with pytest.raises(InputError, match="int8 runs only on the device cpu"):
        System(system, precision="int8", device="cuda")
    with pytest.raises(InputError, match="'threads' should be 1 or more"):
        System(system, threads=0)
    monkeypatch.setenv("XVECFLOW_RUNTIME", "onnx")
    with pytest.raises(InputError, match="Set it to auto or torch"):
        System(system, device="cpu")
