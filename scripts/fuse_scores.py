"""Fuse several systems' scores on a trial list, and measure the fusion's error rates."""

from xvecflow.backend.evaluation_stage import fuse_scores
from xvecflow.workflow.jobs.step import run

run(
    fuse_scores,
    __doc__,
    scores="a score file for each of --candidates",
    trials="the resolved trial list",
    systems="the system folders of those --members that name only a model",
    output="the file of fused scores to write",
    evaluation="the evaluation to write, as JSON",
    members="the systems to fuse, each as model/layer/backend or as a model's name",
    candidates="every model/layer/backend that a member may stand for",
    model="the fusion's name, which fills the model column of the results",
    layer="what fills their layer column",
    backend="what fills their back end column",
    name="the name of the trial list",
    tune_on="the name of the list on which weights are fitted; without it, they are equal",
    calibration="the calibration settings",
    tuning_trials="the resolved list that --tune-on names, and any degraded copies of it",
    tuning_scores="each candidate's scores on that list",
    durations="each candidate's speech durations, if calibration uses them",
    tuning_durations="the same for the list that --tune-on names",
)
