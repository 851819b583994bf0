"""Train a network, or resume its training from the latest checkpoint."""

from xvecflow.training.stage import train_network
from xvecflow.workflow.jobs.step import run

run(
    train_network,
    __doc__,
    egs="the egs folder",
    shards="the feature shards that it indexes, in its order",
    finished="the marker file to write; checkpoints and the model go into its folder",
    key="the cache key of all that the weights depend on",
    name="the name of the model, for progress messages",
    xconfig="the network, as xconfig text; empty for a torch module",
    features="the front end, which is stored with the model",
    train="the training settings",
    packed="folders from pack_egs, to read instead of the feature shards",
    nodes="the number of Slurm nodes; run this once, on the first, outside any job step",
    dev="a trial list whose EER is logged during training",
    init="a model folder whose weights training starts from",
    init_key="the checksum that --init had when the run was planned",
    teacher="the shards of a teacher's x-vectors, and their layer",
    module="the folder that describes a network which is a torch module",
    encoder="a pretrained encoder that goes in front of the network",
    encoder_source="the folder of its published weights, unless --init has them",
)
