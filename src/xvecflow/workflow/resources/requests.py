"""What each job asks a scheduler for: partition, nodes, GPUs, cores, memory and time."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from xvecflow.config.cluster import ClusterSettings
from xvecflow.config.gpu import means_gpu, torch_is_cpu_only
from xvecflow.config.schema import Config
from xvecflow.config.training import TrainSettings
from xvecflow.workflow.plan import Invocation, Plan

RESOURCES = ("slurm_partition", "gpu", "gres", "nodes", "mpi", "tasks", "tasks_per_gpu")

_LOCAL_TRAINING_CORES = 16

_MEMORY_GROWTH, _TIME_GROWTH = 1.5, 2
_BASE_MB, _TORCH_MB, _BASE_MINUTES = 1500, 3000, 15


class Placement:
    def __init__(self, cluster: ClusterSettings, on_cluster: bool) -> None:
        self._cluster, self._on_cluster = cluster, on_cluster

    def uses_gpu(self, train: TrainSettings) -> bool:
        return train.device != "cpu" if self._on_cluster else means_gpu(train.device)

    def nodes(self, train: TrainSettings) -> int:
        """Return the fewest nodes that share the ranks evenly."""
        fewest = math.ceil(train.ranks / self._cluster.ranks_per_node) if self._on_cluster else 1
        return next(count for count in range(fewest, train.ranks + 1) if train.ranks % count == 0)

    def training_cores(self, train: TrainSettings) -> int:
        """Return the cores on each node. With a GPU, one drives it and one reads batches."""
        ranks = train.ranks // self.nodes(train)
        if self.uses_gpu(train):
            return 2 * ranks
        return max(
            ranks, self._cluster.training_cores if self._on_cluster else _LOCAL_TRAINING_CORES
        )

    def resources(self, train: TrainSettings | None) -> dict[str, object]:
        """`train` is None for a job that runs no network."""
        on_gpu = train is not None and self.uses_gpu(train)
        ranks, nodes = (train.ranks, self.nodes(train)) if train else (1, 1)
        placed: dict[str, object] = {"gpu": ranks if on_gpu else 0}
        if self._on_cluster:
            partition = self._cluster.gpu_partition if on_gpu else self._cluster.cpu_partition
            placed |= {"slurm_partition": partition, "nodes": nodes}
            placed["slurm_account"] = self._cluster.account
        if nodes > 1:
            # As an MPI job it is started once, and starts its own task on each node.
            placed |= {"mpi": "srun", "tasks": nodes, "tasks_per_gpu": 0, "gpu": 0}
            placed["gres"] = f"gpu:{ranks // nodes}" if on_gpu else None
        return placed


def cluster_warnings(config: Config, invocation: Invocation, in_conda: bool) -> Iterator[str]:
    """Yield what would waste a cluster's time, for the head node to say."""
    if not invocation.on_cluster or invocation.cluster_job:
        return
    asks_for_gpu = any(model.train.device != "cpu" for model in config.models.values())
    if asks_for_gpu and not in_conda and torch_is_cpu_only():
        yield (
            "Jobs will ask for GPUs, but this build of torch cannot use one. "
            "Install a CUDA build, or set train.device to 'cpu'."
        )
    for name, dataset in config.datasets.items():
        if dataset.download and not dataset.download.hours:
            yield f"datasets.{name}.download: set 'hours', or its jobs may ask for too little time."


def requests(plan: Plan, placement: Placement, rule: str) -> Mapping[str, Callable[..., object]]:
    """Return a rule's Snakemake resources."""
    cluster = plan.config.cluster

    def need(wildcards: Any) -> tuple[float, float]:
        if not plan.invocation.on_cluster:
            return 0, 0
        # Sizing loads numpy and opens audio, which only a scheduler makes worth the wait.
        from xvecflow.workflow.resources.needs import Need, Needs

        found: Need = getattr(Needs(plan, placement), rule)(wildcards)
        return found

    def memory(wildcards: Any, attempt: int) -> int:
        base = _TORCH_MB if _train_settings(plan, rule, wildcards) else _BASE_MB
        wanted = (base + need(wildcards)[0]) * _MEMORY_GROWTH ** (attempt - 1)
        return math.ceil(min(wanted, cluster.max_memory_gb * 1000))

    def runtime(wildcards: Any, attempt: int) -> int:
        wanted = (_BASE_MINUTES + need(wildcards)[1]) * _TIME_GROWTH ** (attempt - 1)
        return math.ceil(min(wanted, cluster.max_hours * 60))

    def placing(name: str) -> Callable[..., object]:
        return lambda wildcards: placement.resources(_train_settings(plan, rule, wildcards)).get(
            name
        )

    # Named only if set, or it would hide an account that a profile gives.
    placed = [*RESOURCES, *(["slurm_account"] if cluster.account else [])]
    return {"mem_mb": memory, "runtime": runtime} | {name: placing(name) for name in placed}


def _train_settings(plan: Plan, rule: str, wildcards: Any) -> TrainSettings | None:
    if rule == "train_network":
        return plan.trainings[wildcards.training].settings
    if rule == "extract_xvectors":
        return plan.models[wildcards.model].extraction_settings
    if rule == "segment_shard" and plan.diarization.segmentation:
        return plan.diarization.segmentation.device_settings
    if rule == "diarize_shard":
        return plan.models[wildcards.model].settings.train.model_copy(update={"ranks": 1})
    return None
