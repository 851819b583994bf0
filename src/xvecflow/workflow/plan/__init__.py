"""From a config to the jobs that it asks for. `Plan` is the place to start reading."""

from xvecflow.workflow.plan.planner import Plan
from xvecflow.workflow.plan.sources import Invocation

__all__ = ["Invocation", "Plan"]
