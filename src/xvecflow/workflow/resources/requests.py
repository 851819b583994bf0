"""What each job asks a scheduler for. Memory and time grow on retry."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from xvecflow.config.training import TrainSettings
from xvecflow.workflow.plan import Plan
from xvecflow.workflow.resources.placement import RESOURCES, Placement

_MEMORY_GROWTH, _TIME_GROWTH = 1.5, 2
_BASE_MB, _TORCH_MB, _BASE_MINUTES = 1500, 3000, 15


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
        return plan.diarization.segmentation.placed_as
    if rule == "diarize_shard":
        return plan.models[wildcards.model].settings.train.model_copy(update={"ranks": 1})
    return None
