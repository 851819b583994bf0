import gc
import re
from pathlib import Path

from snakemake.settings.types import DeploymentMethod

# Or the collector searches Snakemake's many modules again and again, and once more at exit.
gc.freeze()

from xvecflow.config import model_card
from xvecflow.config.gpu import gpu_count
from xvecflow.workflow import paths
from xvecflow.workflow.plan.planner import documented_results, model_files, xvector_files
from xvecflow.workflow.resources.requests import Placement
from xvecflow.workflow.resources.requests import requests
from xvecflow.workflow.run import Run
from xvecflow.workflow.jobs.step import flags
from xvecflow.workflow.plan import Invocation
from xvecflow.workflow.usage import usage_flags

ROOT = Path(str(workflow.current_basedir)).absolute().parent

invocation = Invocation(
    dry_run=workflow.output_settings.dryrun,
    cluster_job=workflow.remote_exec,
    # Snakemake does not yet know its executor here, so a cluster's profile leaves this mark.
    on_cluster=workflow.remote_exec
    or "on_cluster" in (workflow.resource_settings.default_resources or ()),
)
this_run = Run(config, workflow.overwrite_configfiles, ROOT, invocation)
this_run.prepare_jobs(DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method)
plan = this_run.plan
diarization = plan.diarization
placement = Placement(plan.config.cluster, invocation.on_cluster)

if not invocation.on_cluster and "gpu" not in workflow.global_resources and gpu_count():
    workflow.register_resource("gpu", gpu_count())

CPU_ENV = str(ROOT / "envs" / "cpu.yaml")
GPU_ENV = str(ROOT / "envs" / "gpu.yaml")

# Snakemake sees changed settings only through its records in .snakemake/. If those are lost, this
# input is new, and all that is named by the config rather than by a hash is made again.
RECORDS = str(paths.RECORDS_MARK)
WEIGHTS = paths.named(paths.MODEL, model_card.WEIGHTS)


def untracked(function):
    """A param whose changes are no reason to rerun: Snakemake ignores those that take `input`."""
    return lambda wildcards, input: function(wildcards)


def one_of(names):
    return "|".join(map(re.escape, names)) or "(?!)"


def models_with(network_file):
    return one_of(
        name for name, m in plan.models.items() if m.origin.spec.file_name == network_file
    )


def models_with_backends(backends):
    """Match a model in the paths of its `backends` only: `cosine` may be trained for just some."""
    return "|".join(
        rf"{re.escape(model)}(?=/[^/]+/(?:{one_of(names)})\.safetensors$)"
        for model, names in backends.items()
    )


def needs(rule):
    return requests(plan, placement, rule)


def env_for(train):
    return GPU_ENV if placement.uses_gpu(train) else CPU_ENV


def system_of(wildcards):
    return paths.SystemName(wildcards.model, wildcards.layer, wildcards.backend)


def windows_of(model, dataset):
    """The inputs from which a dataset's recordings are clustered."""
    return {
        "recordings": paths.RECORDINGS.format(dataset=dataset),
        "windows": diarization.shards(paths.WINDOWS, model, plan.datasets[dataset]),
        "speech": diarization.shards(paths.SPEECH, model, plan.datasets[dataset]),
    }


def outputs_due():
    return {str(path) for job in workflow.dag.needrun_jobs() for path in job.output}


wildcard_constraints:
    model=one_of(plan.models),
    dataset=one_of(plan.datasets),
    trials=one_of(plan.trials),
    backend=one_of([*plan.config.backends, *plan.untrained_backends]),
    fusion=one_of(plan.fusions),
    store=one_of(plan.stores),
    detection=one_of(plan.detections),
    augmented=one_of(plan.augmented),
    egs=one_of(plan.egs),
    training=one_of(plan.trainings),
    imported=one_of(plan.imports.by_name),
    voices=one_of(plan.audio.synthesis_flags),
    download=one_of(plan.audio.download_flags),
    layer=r"[^/]+",
    shard=r"\d+",
    shards=r"\d+",
