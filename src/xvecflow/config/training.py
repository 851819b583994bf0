"""Settings of training."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from xvecflow.config.base import Settings

Device = Literal["auto", "cpu", "cuda"]


class TrainSettings(Settings):
    """The learning rate has a linear warm-up and then a cosine decay."""

    device: Device = "auto"
    """Where training and extraction run. `auto` takes a GPU if there is one."""
    epochs: float = Field(6.0, ge=0, le=10_000)
    """An epoch is as many frames as the training features hold, copies included. May be a
    fraction; 0 leaves the network untrained."""
    batch_size: int = Field(64, ge=2, le=65_536)
    """Chunks in a step, over all ranks."""
    loss: Literal["softmax", "aam"] = "softmax"
    """Cross entropy, plain or with an additive angular margin."""
    margin: float = Field(0.2, ge=0, le=1)
    """The angular margin, in radians."""
    margin_warmup: float = Field(0.3, ge=0, le=1)
    """Share of training over which the margin grows from 0."""
    scale: float = Field(30.0, gt=0)
    """What `aam` multiplies its cosines by."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """`muon` takes the hidden layers' matrices and leaves `adamw` the rest. It learns more in a
    short schedule."""
    lr: float = Field(0.002, gt=0)
    """Peak learning rate."""
    lr_warmup: float = Field(0.1, ge=0, lt=1)
    """Share of training over which the learning rate climbs to its peak."""
    weight_decay: float = Field(0.01, ge=0)
    """Decoupled from the gradient, as in AdamW."""
    max_gradient_norm: float = Field(5.0, gt=0)
    """Longer gradients are scaled down to this."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Decides the first weights and dropout."""
    checkpoint_minutes: float = Field(5.0, gt=0)
    """Time between checkpoints. One is also written after each epoch and on an interrupt."""
    scratch: str | None = Field(None, min_length=1)
    """A folder on the training node's own disk, such as `$TMPDIR`, to copy the features to."""
    ranks: int = Field(1, ge=1, le=1024)
    """Processes that share each batch, one per GPU."""

    @model_validator(mode="after")
    def _shareable(self) -> Self:
        # Batch norm needs two chunks to have a variance.
        if self.batch_size < 2 * self.ranks:
            raise ValueError(
                f"batch_size ({self.batch_size}) is shared among {self.ranks} ranks, which need 2 "
                f"chunks each; raise it to {2 * self.ranks} or more, or lower ranks"
            )
        return self

    def of_result(self) -> dict[str, Any]:
        """Return the changed values that decide what is learnt, not where or how safely."""
        unused = ("margin", "margin_warmup", "scale") if self.loss == "softmax" else ()
        return self.changed("device", "checkpoint_minutes", "scratch", "ranks", *unused)
