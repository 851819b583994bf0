"""Measure one system's error rates on a trial list, and calibrate its scores."""

from xvecflow.backend.evaluation_stage import evaluate_scores
from xvecflow.workflow.jobs.step import run

run(
    evaluate_scores,
    __doc__,
    scores="the score file",
    trials="the resolved trial list",
    output="the evaluation to write, as JSON",
    model="the name of the system's model",
    layer="the name of its embedding layer",
    backend="the name of its back end",
    name="the name of the trial list",
    llrs="the file of calibrated log-likelihood ratios to write",
    tune_on="the name of the list on which calibration is fitted; without it, there is none",
    calibration="the calibration settings",
    tuning_trials="the resolved list that --tune-on names, and any degraded copies of it",
    tuning_scores="the system's scores on that list",
    durations="the speech durations of the trials, if calibration uses them",
    tuning_durations="the same for the list that --tune-on names",
)
