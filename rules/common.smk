import re
from pathlib import Path

from snakemake.settings.types import DeploymentMethod

from xvecflow.config import model_card
from xvecflow.workflow import paths
from xvecflow.workflow.outputs import xvector_files
from xvecflow.workflow.run import Run
from xvecflow.workflow.step import flags

ROOT = Path(str(workflow.current_basedir)).absolute().parent

this_run = Run(config, workflow.overwrite_configfiles, ROOT)
this_run.prepare_jobs(DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method)
plan = this_run.plan

CPU_ENV = str(ROOT / "envs" / "cpu.yaml")
GPU_ENV = str(ROOT / "envs" / "gpu.yaml")


def untracked(function):
    """A param whose changes are no reason to rerun: Snakemake ignores those that take `input`."""
    return lambda wildcards, input: function(wildcards)


def one_of(names):
    return "|".join(map(re.escape, names)) or "(?!)"


def per_attempt(amount):
    return lambda wildcards, attempt: amount * attempt


wildcard_constraints:
    model=one_of(plan.models),
    dataset=one_of(plan.datasets),
    trials=one_of(plan.trials),
    backend=one_of(plan.config.backends),
    store=one_of(plan.stores),
    augmented=one_of(plan.augmented),
    egs=one_of(plan.egs),
    training=one_of(plan.trainings),
    voices=one_of(plan.catalogue.synthesis_flags),
    layer=r"[^/]+",
    shard=r"\d+",
    shards=r"\d+",
