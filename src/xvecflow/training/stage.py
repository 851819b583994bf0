"""The job that trains one network."""

import logging
from collections.abc import Sequence
from pathlib import Path

from xvecflow.config.features import FeatureSettings
from xvecflow.config.model_card import weights_key
from xvecflow.config.training import TrainSettings
from xvecflow.egs.scratch import staged
from xvecflow.errors import InputError
from xvecflow.formats.atomic import write_text
from xvecflow.training.job import DevList, TrainingJob
from xvecflow.training.lock import WRITER, exclusive
from xvecflow.training.parallel.launch import train_in_parallel

logger = logging.getLogger(__name__)


def train_network(
    egs: Path,
    shards: list[Path],
    finished: Path,
    key: str,
    name: str,
    xconfig: str,
    features: FeatureSettings,
    train: TrainSettings,
    packed: Sequence[Path] = (),
    nodes: int = 1,
    dev: DevList | None = None,
    init: Path | None = None,
    init_key: str | None = None,
    module: Path | None = None,
) -> None:
    """Train, or go on training, in the folder of the marker file `finished`.

    `key` stands for all that the weights depend on, and `xconfig` is the network's text. For a
    torch module that is empty, and `module` is the folder that describes it.
    Only the marker is declared to Snakemake, which so never deletes checkpoints or the model.
    With several `nodes`, run this once, on the first node of a Slurm job and outside any step.
    `init` is a model folder to start from, and `init_key` what it held when the run was planned.
    """
    if nodes < 1 or train.ranks % nodes:
        raise InputError(
            f"train.ranks ({train.ranks}) does not divide evenly among {nodes} nodes. "
            "Change it, or cluster.ranks_per_node."
        )
    job = TrainingJob(
        folder=finished.parent,
        key=key,
        name=name,
        xconfig=xconfig,
        module=module,
        features=features,
        train=train,
        egs=egs,
        shards=shards,
        packed=list(packed),
        nodes=nodes,
        dev=dev,
        init=init,
    )
    with exclusive(job.folder):
        # The ranks of a killed job may still be writing their last checkpoint, or the model.
        with exclusive(job.folder, WRITER):
            trained = job.model.exists()
        if trained:
            logger.warning("%s is already trained; using %s.", name, job.model)
        elif init and init_key and weights_key(init) != init_key:
            raise InputError(f"{init}: has changed since this run began. Repeat the command.")
        elif train.ranks == 1:
            _train_alone(job)
        else:
            train_in_parallel(job)
        write_text(finished, f"{key}\n")


def _train_alone(job: TrainingJob) -> None:
    # A job that only watches over its ranks is spared torch's seconds and memory.
    from xvecflow.hardware.device import open_device
    from xvecflow.training.fit import fit
    from xvecflow.training.ranks import Ranks

    with open_device(job.train.device) as device, staged(job.shards, job.train.scratch) as near:
        fit(job.reading(near), device, Ranks())
