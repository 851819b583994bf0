"""The job that trains one network."""

import logging
from collections.abc import Sequence
from pathlib import Path

from xvecflow.config.features import FeatureSettings
from xvecflow.config.model_card import weights_key
from xvecflow.config.training import TrainSettings
from xvecflow.egs.scratch import copied_to_scratch, naming_originals
from xvecflow.errors import InputError
from xvecflow.formats.atomic import write_text
from xvecflow.models.encoders.description import Encoder
from xvecflow.training.job import WRITER_LOCK, DevList, TeacherFiles, TrainingJob, lock_folder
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
    teacher: TeacherFiles | None = None,
    encoder: Encoder | None = None,
    encoder_source: Path | None = None,
) -> None:
    """Train, or resume training, in the folder of the marker file `finished`.

    `key` is a hash of all that the weights depend on. `xconfig` is the network's text; for a torch
    module it is empty, and `module` is the folder that describes the module.
    Only the marker is declared to Snakemake, so it never deletes checkpoints or the model.
    With several `nodes`, run this once, on the first node of a Slurm job and outside any step.
    `init` is a model folder to start from, and `init_key` its hash when the run was planned.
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
        teacher=teacher,
        encoder=encoder,
        encoder_source=encoder_source,
    )
    with lock_folder(job.folder), naming_originals(shards):
        # The ranks of a killed job may still be writing their last checkpoint, or the model.
        with lock_folder(job.folder, WRITER_LOCK):
            trained = job.model.exists()
        if trained:
            logger.warning("%s is already trained; using %s.", name, job.model)
        elif init and init_key and weights_key(init) != init_key:
            raise InputError(f"{init}: has changed since this run began. Repeat the command.")
        elif train.ranks == 1:
            _train_in_this_process(job)
        else:
            train_in_parallel(job)
        write_text(finished, f"{key}\n")


def _train_in_this_process(job: TrainingJob) -> None:
    # Imported here, so that a job that only launches ranks does not load torch.
    from xvecflow.hardware.device import open_device
    from xvecflow.training.ranks import Ranks
    from xvecflow.training.trainer import fit

    with (
        open_device(job.train.device) as device,
        copied_to_scratch(job.shards, job.train.scratch) as copies,
    ):
        fit(job.with_shards(copies), device, Ranks())
