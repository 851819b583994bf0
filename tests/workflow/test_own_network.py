"""The manual's example of a torch module, through Snakemake and then as a system."""

import shutil
import subprocess
import sys

import kaldi_native_io
import numpy as np
import onnxruntime
import pytest
import soundfile
from own_networks import EXAMPLE, EXAMPLE_CONFIG
from projects import QUICK, ROOT, Project, jobs_in, voices

from xvecflow import InputError, System
from xvecflow.config.model_card import read_features
from xvecflow.config.resolve import resolve_config
from xvecflow.export.kaldi import export_kaldi
from xvecflow.export.onnx import export_onnx
from xvecflow.features.front_end import FrontEnd
from xvecflow.formats.checksums import write_checksums
from xvecflow.system.importing import import_system
from xvecflow.workflow import paths
from xvecflow.workflow.plan import Invocation, Plan
from xvecflow.workflow.plan.models import save_networks_for_cluster_jobs

MINE = EXAMPLE_CONFIG["models"]["mine"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    voices(folder / "train", 5)
    voices(folder / "test", 3, first=50)
    (folder / "my_net.py").write_text(EXAMPLE)
    models = {"mine": MINE, "other": {"network": "tiny"}}
    config = {"datasets": {"train": "train", "test": "test"}, "augment": {"copies": 0}}
    project = Project(folder, QUICK | config | {"models": models})
    project.run()
    return project


def with_models(project, **models):
    return Project(project.folder, project.config | {"models": project.config["models"] | models})


@pytest.fixture
def received(finished, tmp_path):
    """A copy of the system, whose code leaves a mark when it runs."""
    system = shutil.copytree(finished.results / "systems/mine", tmp_path / "received")
    with (system / "code/my_net.py").open("a") as code:
        code.write(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n")
    write_checksums(system)
    return system


def test_each_layer_is_scored(finished):
    rows = [row for row in finished.table("metrics.tsv") if row["model"] == "mine"]
    assert {row["layer"] for row in rows} == {"embedding", "affine"}
    assert finished.would_run() == {}


def test_an_edit_retrains_that_model_alone(finished):
    file = finished.folder / "my_net.py"
    file.write_text(EXAMPLE.replace("nn.ReLU()", "nn.GELU()"))
    said = finished.run("-n")
    file.write_text(EXAMPLE)
    assert jobs_in(said)["train_network"] == 1
    assert "model=other" not in said
    assert not {"compute_features", "make_egs"} & jobs_in(said).keys()
    assert finished.would_run() == {}
    wider = with_models(finished, mine=MINE | {"network_args": {"width": "65"}})
    assert wider.would_run()["train_network"] == 1


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"extract": "frames"}, "extract: 'frames' is a frame-level layer of my_net.py:MyNet"),
        ({"network_args": {"widht": 3}}, "unexpected keyword argument 'widht'"),
        ({"network": "my_net.py"}, "names no class"),
        ({"network": "absent.py:MyNet"}, "there is no file"),
        ({"network": "tiny"}, "is an xconfig, which takes no network_args"),
        ({"egs": {"min_frames": 5}}, "needs 13 frames for one x-vector"),
        ({"extract_precision": "int8"}, "has no int8 form, since it is the torch module"),
        ({"train": {"freeze": "frames"}}, "would keep random values"),
    ],
)
def test_the_dry_run_names_a_fault(finished, model, message):
    said = with_models(finished, mine=MINE | model).run("-n", succeeds=False)
    error = said.partition("Error: models.mine")[2]
    assert message in error
    assert len(error.splitlines()) <= 4


def test_a_clusters_job_keeps_the_code_that_the_run_began_with(finished, monkeypatch):
    def plan(**invocation):
        config, _ = resolve_config(finished.config, "", ROOT / "config", paths.PIN)
        return Plan(config, ROOT / "config/networks", Invocation(**invocation))

    monkeypatch.chdir(finished.folder)
    save_networks_for_cluster_jobs((begun := plan()).networks)
    (finished.folder / "my_net.py").write_text(EXAMPLE + "# Edited.")
    names = [set(plan(cluster_job=is_job).trainings) for is_job in (True, False)]
    (finished.folder / "my_net.py").write_text(EXAMPLE)
    assert names[0] == set(begun.trainings) != names[1]


def test_planning_imports_neither_torch_nor_the_users_file(finished):
    finished.command()
    code = (
        "import sys; from xvecflow.cli import app;"
        "app(['plan', '--configfile', 'my.yaml'], standalone_mode=False);"
        "sys.exit(len({'torch', 'my_net'} & {*sys.modules}))"
    )
    subprocess.run([sys.executable, "-c", code], cwd=finished.folder, check=True)


def test_a_received_folder_runs_no_code_unless_trusted(finished, received, tmp_path):
    for use in (
        lambda: System(received),
        lambda: export_onnx(received, tmp_path / "model.onnx"),
        lambda: import_system(received, tmp_path / "copy"),
    ):
        with pytest.raises(InputError, match="--trust-code"):
            use()
    with pytest.raises(InputError, match="only an xconfig can be written for Kaldi"):
        export_kaldi(received, tmp_path / "kaldi")
    for setting in ("import", "init"):
        said = with_models(finished, new={setting: str(received)}).run("-n", succeeds=False)
        assert "set models.new.trust_code to true" in said
    assert not (tmp_path / "ran").exists()
    System(received, trust_code=True)
    assert (tmp_path / "ran").exists()


def test_a_moved_system_and_its_onnx_file_give_the_workflows_xvectors(finished, received, tmp_path):
    table = finished.results / "xvectors/mine/embedding/test/xvector.scp"
    reader = kaldi_native_io.SequentialFloatVectorReader(f"scp:{table}")
    name, expected = next((key, np.array(vector)) for key, vector in reader)
    audio = finished.folder / "test" / name
    np.testing.assert_allclose(System(received, trust_code=True).embed(audio), expected, atol=1e-4)
    export_onnx(received, tmp_path / "model.onnx", trust_code=True)
    frames = FrontEnd(read_features(received))(soundfile.read(audio, dtype="float32")[0]).values
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(
        session.run(None, {"features": frames[None]})[0][0], expected, atol=1e-4
    )
    # The export names its front end, so it can be imported with no code at all.
    np.testing.assert_allclose(System(tmp_path / "model.onnx").embed(audio), expected, atol=1e-4)


def test_a_trusted_folder_is_fine_tuned_and_a_model_can_change_its_kind(finished, received):
    tuned = {"init": str(received), "trust_code": True, "train": {"freeze": "frames"}}
    project = with_models(finished, other=tuned, mine={"network": "tiny"}, third={"init": "other"})
    project.run("train")
    files = {
        n: {p.name for p in (project.results / "models" / n).iterdir()}
        for n in project.config["models"]
    }
    assert (
        files["other"] - files["mine"] == files["third"] - files["mine"] == {"network.json", "code"}
    )
    assert files["mine"] - files["other"] == {"network.xconfig"}
