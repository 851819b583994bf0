"""Run a frozen encoder over shards of waveforms, and store its outputs for training."""

from xvecflow.extraction.encoder_stage import encode_features
from xvecflow.workflow.jobs.step import run

run(
    encode_features,
    __doc__,
    waveforms="the shards of samples, clean or augmented, of one source",
    output="the feature shard to write",
    encoder="the encoder's architecture and layers",
    source="the folder of its published weights",
    device="where the encoder runs",
    cpu_precision="the precision in which it runs on a CPU",
)
