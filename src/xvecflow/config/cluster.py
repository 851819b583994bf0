"""Settings of a cluster. None of them changes a result."""

from pydantic import Field

from xvecflow.config.base import Settings


class ClusterSettings(Settings):
    """Where jobs go under `--profile profiles/slurm`."""

    cpu_partition: str = Field("cpu", min_length=1)
    """For all that needs no GPU."""
    gpu_partition: str = Field("gpu", min_length=1)
    """For training and extraction, unless `train.device` is `cpu`."""
    account: str | None = Field(None, min_length=1)
    """The Slurm account to charge."""
    ranks_per_node: int = Field(8, ge=1)
    """The most of `train.ranks` that one node takes: its number of GPUs."""
    training_cores: int = Field(4, ge=1)
    """Cores on each node for training without a GPU."""
    max_hours: float = Field(48.0, gt=0)
    """The longest time that a job asks for. Training that needs more goes on when retried."""
    max_memory_gb: float = Field(128.0, gt=0)
    """The most memory that a job asks for."""
