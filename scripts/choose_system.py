"""Assemble a model's system folder from the layer and back end with the lowest dev EER."""

from xvecflow.system.stage import choose_system
from xvecflow.workflow.jobs.step import run

run(
    choose_system,
    __doc__,
    weights="the weights file in the model's folder",
    extract_configs="an extract.config for each of --layers",
    backend_files="the trained back ends, those of each layer in turn",
    evaluations="their dev evaluations, in the same order; with none, the first is chosen",
    output="the system folder to write",
    layers="the names of the embedding layers",
    backends="the names of the back ends",
    diarization="the diarization settings to store in the system",
    thresholds="tuned clustering thresholds, in the order of --backend-files",
    pairs="layer/backend for each of --backend-files, if some layer lacks a back end",
    segmentation="a segmentation model to copy into the system",
    dev_trials="the resolved list of the evaluations, whose non-target scores are to be stored",
    dev_scores="that list's score files, in the order of --backend-files",
    dev_shards="that list's x-vectors, to score it again with larger enrollments",
    enroll="which of those x-vectors are the list's enrollments",
    test="which of those x-vectors are its tests",
)
