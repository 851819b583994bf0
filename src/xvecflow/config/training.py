"""Settings of training."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from xvecflow.config.base import Names, Settings

Device = Literal["auto", "cpu", "cuda"]
Precision = Literal["float32", "bfloat16", "int8"]
CpuPrecision = Literal["float32", "bfloat16"]


class SpecAugmentSettings(Settings):
    """SpecAugment: masks that zero some frames and bins of each chunk. It is off by default."""

    time_masks: int = Field(0, ge=0, le=32)
    """Time masks per chunk."""
    max_frames: int = Field(10, ge=1)
    """Maximum width of a time mask, in frames. It is capped at half the chunk."""
    frequency_masks: int = Field(0, ge=0, le=32)
    """Frequency masks per chunk."""
    max_bins: int = Field(8, ge=1)
    """Maximum width of a frequency mask, in bins. It is capped at half the bins."""
    probability: float = Field(1.0, ge=0, le=1)
    """Share of the chunks that are masked."""

    @property
    def enabled(self) -> bool:
        return bool(self.probability and (self.time_masks or self.frequency_masks))


class EncoderTraining(Settings):
    """How a [pretrained encoder](../docs/encoders.md) takes part in training."""

    tune: Literal["none", "all", "lora"] = "none"
    """`none` keeps it frozen, `all` trains its transformer, and `lora` trains low-rank updates of
    its attention's queries and values."""
    lr: float | None = Field(None, gt=0)
    """Its peak learning rate. By default 0.00002 for `all`, and 0.001 for `lora`."""
    lora_rank: int = Field(8, ge=1, le=1024)
    """The rank of each update."""
    cache: bool = True
    """With `false`, a frozen encoder runs in every step, and its outputs take no disk."""

    @property
    def unused(self) -> tuple[str, ...]:
        """The settings that have no effect with this `tune`."""
        return {"none": ("lr", "lora_rank"), "all": ("lora_rank",), "lora": ()}[self.tune]

    @property
    def peak_lr(self) -> float:
        return self.lr or (1e-3 if self.tune == "lora" else 2e-5)


class TrainSettings(Settings):
    """Settings of training. A "share of training" is a fraction of all chunks that are seen."""

    device: Device = "auto"
    """Where training and extraction run. `auto` takes a GPU if there is one."""
    gpu_step: Literal["auto", "eager", "graph", "compiled"] = "auto"
    """How a step runs on a GPU: kernel by kernel (`eager`), as a CUDA `graph`, or `compiled` as
    well, which is fastest but slow to start. `auto`
    [chooses by the network and the card](../docs/training.md#gpu-steps)."""
    cpu_precision: CpuPrecision = "float32"
    """`bfloat16` [trains faster](../docs/training.md#bfloat16-on-a-cpu) on a CPU that has its
    instructions, and runs a frozen encoder that way too. A GPU ignores it."""
    epochs: float = Field(6.0, ge=0, le=10_000)
    """An epoch is as many frames as the training features hold, including augmented copies. It
    may be a fraction; 0 leaves the network untrained."""
    batch_size: int = Field(64, ge=2, le=65_536)
    """Chunks per step, summed over all ranks."""
    final_batch_size: int | None = Field(None, ge=2, le=65_536)
    """The batch doubles, at even intervals, until it has this size."""
    batch_warmup: float = Field(0.5, gt=0, lt=1)
    """Share of training after which the batch has `final_batch_size`."""
    loss: Literal["softmax", "am", "aam"] = "softmax"
    """Cross entropy with a plain `softmax`, an additive margin (`am`), or an additive angular
    margin (`aam`)."""
    subcenters: int = Field(1, ge=1, le=16)
    """Sub-centres per speaker in `am` and `aam`. The nearest one is used."""
    margin: float = Field(0.2, ge=0, le=1)
    """The margin after its warm-up, in radians for `aam`."""
    margin_delay: float = Field(0.0, ge=0, le=1)
    """Share of training before the margin starts to grow."""
    margin_warmup: float = Field(0.3, ge=0, le=1)
    """Share of training over which the margin grows from 0."""
    margin_growth: Literal["linear", "exponential"] = "linear"
    """How the margin grows: `linear`, or `exponential`, which is fast at first and then slows."""
    scale: float = Field(30.0, gt=0)
    """The scale of the cosine logits in `am` and `aam`."""
    teacher: str | None = Field(None, min_length=1)
    """Another model of the config, whose x-vectors of the clean audio this one
    [learns to give](../docs/distillation.md). The data then needs no labels."""
    teacher_weight: float = Field(30.0, gt=0)
    """With `teacher`: the weight of the cosine distance to its x-vector."""
    speaker_weight: float = Field(1.0, ge=0)
    """With `teacher`: the weight of the speaker `loss` on labelled audio. 0 leaves it out."""
    optimizer: Literal["adamw", "muon", "sgd"] = "adamw"
    """`muon` updates the hidden layers' weight matrices with Muon and the rest with `adamw`, and
    does better on short schedules. `sgd` needs a far higher `lr`, such as 0.1."""
    momentum: float = Field(0.9, gt=0, lt=1)
    """Nesterov momentum of `sgd`."""
    lr: float = Field(0.002, gt=0)
    """Peak learning rate."""
    lr_warmup: float = Field(0.1, ge=0, lt=1)
    """Share of training over which the learning rate rises to its peak."""
    lr_decay: Literal["cosine", "linear", "exponential", "constant"] = "cosine"
    """How the learning rate decays from its peak to `final_lr`."""
    final_lr: float = Field(0.0, ge=0)
    """Learning rate at the end, unless the decay is `constant`."""
    weight_decay: float = Field(0.01, ge=0)
    """Decoupled from the gradient, as in AdamW. `sgd` adds it to the gradient, and needs far
    less, such as 0.0001."""
    max_gradient_norm: float = Field(5.0, gt=0)
    """The gradient's norm is clipped to this value."""
    colouring: float = Field(0.0, ge=0, le=20)
    """Strength, in dB, of a random microphone response for each chunk. It needs `fbank` features
    with `cmn: level` or `cmn_window: 0`, and is left out for others."""
    spec_augment: SpecAugmentSettings = SpecAugmentSettings()
    encoder: EncoderTraining = EncoderTraining()
    average: float = Field(0.0, ge=0, le=1)
    """The final weights are averaged over this last share of training."""
    freeze: Names = ()
    """With `init`: layers that are not updated, by name or by a pattern such as `tdnn[1-4]`."""
    freeze_batch_norm: bool = False
    """With `init`: freeze the statistics of batch norm, which suits small batches."""
    dev_utterances: int = Field(2000, ge=0)
    """The maximum number of utterances of the list `dev` that are scored after each epoch, for
    `dev_eer` in `history.tsv`. 0 turns this off."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Random seed for the initial weights, dropout and masks."""
    checkpoint_minutes: float = Field(5.0, gt=0)
    """Minutes between checkpoints. One is also written after each epoch and on an interrupt."""
    scratch: str | None = Field(None, min_length=1)
    """A folder on the training node's own disk, such as `$TMPDIR`, to copy the features to."""
    ranks: int = Field(1, ge=1, le=1024)
    """Data-parallel processes, one per GPU. Each batch is split among them."""

    @model_validator(mode="after")
    def _shareable(self) -> Self:
        # Batch norm needs two chunks to have a variance.
        if self.batch_size < 2 * self.ranks:
            raise ValueError(
                f"batch_size ({self.batch_size}) is shared among {self.ranks} ranks, which need 2 "
                f"chunks each; raise it to {2 * self.ranks} or more, or lower ranks"
            )
        return self

    @model_validator(mode="after")
    def _schedules_fit(self) -> Self:
        if self.largest_batch_size < self.batch_size:
            raise ValueError(
                f"final_batch_size ({self.final_batch_size}) is below batch_size "
                f"({self.batch_size}); raise it, or set it to null"
            )
        if self.loss != "softmax" and self.margin_delay + self.margin_warmup > 1 + 1e-9:
            raise ValueError(
                f"margin_delay ({self.margin_delay:g}) and margin_warmup ({self.margin_warmup:g}) "
                "add up to more than the whole training; lower one"
            )
        if self.lr_decay != "constant" and self.final_lr > self.lr:
            raise ValueError(f"final_lr ({self.final_lr:g}) is above lr ({self.lr:g}); set both")
        if self.lr_decay == "exponential" and not self.final_lr:
            raise ValueError(
                f"an exponential lr_decay never reaches 0; set final_lr, e.g. to {self.lr / 100:g}"
            )
        return self

    @property
    def largest_batch_size(self) -> int:
        return self.final_batch_size or self.batch_size

    def cache_key_fields(self) -> dict[str, Any]:
        """Return the non-default values that affect the trained weights."""
        unused = ["device", "gpu_step", "checkpoint_minutes", "scratch", "ranks", "dev_utterances"]
        # The teacher counts by its weights, not by its name.
        unused += ["teacher"] if self.teacher else ["teacher_weight", "speaker_weight"]
        if self.loss == "softmax":
            unused += ["margin", "margin_delay", "margin_warmup", "margin_growth"]
            unused += ["scale", "subcenters"]
        if self.largest_batch_size == self.batch_size:
            unused += ["final_batch_size", "batch_warmup"]
        if self.optimizer != "sgd":
            unused.append("momentum")
        if self.lr_decay == "constant":
            unused.append("final_lr")
        if not self.spec_augment.enabled:
            unused.append("spec_augment")
        # Whether outputs are cached shows in the name of the egs.
        tuning = self.encoder.changed("cache", *self.encoder.unused)
        return self.changed("encoder", *unused) | ({"encoder": tuning} if tuning else {})
