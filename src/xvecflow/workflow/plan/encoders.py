"""The pretrained encoders that a config's models have as front ends."""

from dataclasses import dataclass
from pathlib import Path

from xvecflow.config.features import FeatureSettings
from xvecflow.config.pretrained import initial_folder, is_on_hub
from xvecflow.config.schema import Config, ModelSettings
from xvecflow.errors import InputError
from xvecflow.models.encoders.description import Encoder, check_family, describe_encoder
from xvecflow.models.encoders.spec import EncoderSpec
from xvecflow.models.spec import NetworkSpec
from xvecflow.workflow.plan.imports import Imports
from xvecflow.workflow.plan.sources import under_key


@dataclass(frozen=True)
class PublishedEncoder:
    encoder: Encoder
    folder: Path


def plan_encoders(config: Config, imports: Imports) -> tuple[Config, dict[str, PublishedEncoder]]:
    """Return each model's encoder, and the config with waveforms as those models' features.

    The encoder is part of the network from here on, so all encoders share the stored waveforms.
    """
    models, encoders = dict(config.models), {}
    known: dict[FeatureSettings, PublishedEncoder] = {}
    for name, model in config.models.items():
        features = model.features
        if features.kind != "encoder" or name in imports.of_model:
            continue
        if features not in known:
            known[features] = _read(f"models.{name}.features", features, imports)
        encoders[name] = known[features]
        waveform = features.as_waveform(encoders[name].encoder.frame_samples)
        models[name] = model.model_copy(update={"features": waveform})
    return config.model_copy(update={"models": models}) if encoders else config, encoders


def _read(key: str, features: FeatureSettings, imports: Imports) -> PublishedEncoder:
    source = str(features.source)
    with under_key(f"{key}.source"):
        on_hub = is_on_hub(source)
        folder = imports.pins.locate(source, check_family) if on_hub else initial_folder(source)
    try:
        return PublishedEncoder(describe_encoder(folder, features), folder)
    except InputError as error:
        # Its messages begin with the setting at fault, or else with a file of the source.
        names_setting = str(error).partition(":")[0] in FeatureSettings.model_fields
        raise InputError(f"{key}.{'' if names_setting else 'source: '}{error}") from error


def cached_encoder(model: ModelSettings, spec: NetworkSpec) -> PublishedEncoder | None:
    """Return the encoder whose stored outputs a model trains on, if it does.

    One that comes from `init` may have been tuned, so its weights are not the published ones.
    """
    training = model.train.encoder
    if not (isinstance(spec, EncoderSpec) and spec.source) or model.init:
        return None
    # The network tells outputs from samples by their width.
    distinct = spec.encoder.width != spec.feature_dim
    wanted = training.cache and training.tune == "none"
    return PublishedEncoder(spec.encoder, spec.source) if wanted and distinct else None


def needs_exact_samples(model: ModelSettings, spec: NetworkSpec) -> bool:
    """Whether it has an encoder that did not learn here to ignore the noise of 8-bit samples."""
    return isinstance(spec, EncoderSpec) and bool(model.imported or cached_encoder(model, spec))
