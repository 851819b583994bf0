import gc
import re
import sys
from functools import cache
from pathlib import Path

from snakemake.io import IOFile
from snakemake.settings.enums import Quietness
from snakemake.settings.types import DeploymentMethod

# Keeps the garbage collector from searching Snakemake's many modules, which slows every run.
gc.freeze()

from xvecflow.config import model_card
from xvecflow.config.gpu import gpu_count
from xvecflow.workflow import paths
from xvecflow.workflow.jobs.step import flags
from xvecflow.workflow.overlooked import overlooked_outputs
from xvecflow.workflow.plan import Invocation
from xvecflow.workflow.plan.planner import (
    analysis_files,
    documented_results,
    model_files,
    xvector_files,
)
from xvecflow.workflow.resources.pace import DueJob
from xvecflow.workflow.resources.requests import Placement, requests
from xvecflow.workflow.run import Run
from xvecflow.workflow.slurm_status import use_squeue_without_accounting
from xvecflow.workflow.stages import STAGES, usage_flags

ROOT = Path(str(workflow.current_basedir)).absolute().parent

invocation = Invocation(
    dry_run=workflow.output_settings.dryrun,
    cluster_job=workflow.remote_exec,
    # Snakemake does not yet know its executor here, so a cluster's profile sets on_cluster.
    on_cluster=workflow.remote_exec
    or "on_cluster" in (workflow.resource_settings.default_resources or ()),
)
this_run = Run(config, workflow.overwrite_configfiles, ROOT, invocation)
# These never reach `onstart`, which makes this check for an ordinary run.
if invocation.dry_run or {"--no-hooks", "--delete-all-output"} & set(sys.argv):
    this_run.refuse_forgotten_config()
# Whoever asks Snakemake for details, or uses this workflow as a module, gets Snakemake's output.
if (
    workflow.is_main_process
    and workflow.modifier.is_main_snakefile()
    and not any(
        getattr(workflow.output_settings, option)
        for option in ("dryrun", "printshellcmds", "verbose", "debug_dag")
    )
):
    quiet = {Quietness.PROGRESS, Quietness.ALL} & set(workflow.output_settings.quiet or ())
    this_run.shorten_output(workflow.logger_manager.logger, with_progress=not quiet)
this_run.prepare_jobs(DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method)
plan = this_run.plan
diarization = plan.diarization
placement = Placement(plan.config.cluster, invocation.on_cluster)

if not invocation.on_cluster and "gpu" not in workflow.global_resources and gpu_count():
    workflow.register_resource("gpu", gpu_count())

CPU_ENV = str(ROOT / "envs" / "cpu.yaml")
GPU_ENV = str(ROOT / "envs" / "gpu.yaml")

# Snakemake sees changed settings only through its records in .snakemake/. If those are lost, this
# input file is new, so every result that is named by the config, not by a hash, is made again.
RECORDS = str(paths.RECORDS_MARK)
WEIGHTS = paths.named(paths.MODEL, model_card.WEIGHTS)


def untracked(function):
    """Wrap a param so that changing it reruns nothing: Snakemake ignores those that take `input`."""
    return lambda wildcards, input: function(wildcards)


def one_of(names):
    """Return a wildcard constraint. With no names, it matches nothing."""
    return "|".join(map(re.escape, names)) or "(?!)"


def models_with(network_file):
    """Match the models whose network is stored in a file of this name."""
    return one_of(
        name for name, m in plan.models.items() if m.origin.spec.file_name == network_file
    )


def models_with_backends(backends):
    """Match a model only in the paths of its `backends`: one model may train what another imports."""
    return "|".join(
        rf"{re.escape(model)}(?=/[^/]+/(?:{one_of(names)})\.safetensors$)"
        for model, names in backends.items()
    )


def needs(rule):
    """Return a rule's resources, as its entry in xvecflow.workflow.stages sizes them."""
    return requests(plan, placement, rule)


def network_env(rule):
    """Return the function that picks the conda environment of a rule that runs a network."""

    def environment(wildcards):
        settings = STAGES[rule].device_settings(plan, wildcards)
        return GPU_ENV if placement.uses_gpu(settings) else CPU_ENV

    return environment


def force_overlooked_jobs(wildcards):
    """An input function that adds no input. Every result that it concerns depends on its rule.

    Unlike --forcerun, it makes no new targets, so a run still stops at the stage that was named.
    A named target cannot have it, since other workflows use those rules' `input` as a plain list.
    """
    workflow.dag.forcefiles.update(find_overlooked())
    return []


@cache
def find_overlooked():
    def has_record(path):
        return workflow.persistence.metadata(IOFile(path)) is not None

    return list(overlooked_outputs(plan, has_record))


def outputs_due():
    return {str(path) for job in workflow.dag.needrun_jobs() for path in job.output}


def drop_default_rate_limit():
    """Stop Snakemake's timers, of which each job leaves one that reruns the scheduler every second.

    No option turns them off. Local jobs never reach the default limit, and any other is the user's.
    """
    limiter = getattr(workflow.scheduler, "job_rate_limiter", None)
    if workflow.local_exec and limiter and (limiter.max_jobs, limiter.timespan) == (100, 1):
        workflow.scheduler.job_rate_limiter = None


def follow_jobs():
    dag, locally = workflow.dag, workflow.local_exec
    jobs = [
        DueJob(dag.jobid(job), Path(job.log[0]), job.wildcards, job.threads if locally else 1)
        for job in dag.needrun_jobs()
        if job.log
    ]
    this_run.follow(jobs, workflow.cores if locally else workflow.nodes, locally)


wildcard_constraints:
    model=one_of(plan.models),
    dataset=one_of(plan.datasets),
    trials=one_of(plan.trials),
    backend=one_of([*plan.config.backends, *plan.untrained_backends]),
    fusion=one_of(plan.fusions),
    store=one_of(plan.stores),
    detection=one_of(plan.detections),
    measurement=one_of(plan.measurements),
    augmented=one_of(plan.augmented),
    encoded=one_of(plan.encoded),
    clustering=one_of(plan.clusterings),
    egs=one_of(plan.egs),
    training=one_of(plan.trainings),
    imported=one_of(plan.imports.by_name),
    voices=one_of(plan.audio.synthesis_flags),
    download=one_of(plan.audio.download_flags),
    layer=r"[^/]+",
    shard=r"\d+",
    shards=r"\d+",
