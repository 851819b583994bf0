"""From a config to the jobs that it asks for. `Plan` is the place to start reading."""

from xvecflow.workflow.plan.whole import Plan

__all__ = ["Plan"]
