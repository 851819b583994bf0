"""Turns a config into jobs. Start reading at `planner.Plan`."""

from xvecflow.workflow.plan.planner import Plan
from xvecflow.workflow.plan.sources import Invocation

__all__ = ["Invocation", "Plan"]
