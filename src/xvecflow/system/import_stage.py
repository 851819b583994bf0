"""The jobs that import a model and its back end."""

from dataclasses import replace
from pathlib import Path

from xvecflow.config.features import FeatureSettings
from xvecflow.errors import InputError
from xvecflow.formats.atomic import atomic_path, write_text
from xvecflow.models.pretrained.registry import describe_import


def import_network(
    finished: Path, source: Path, content: str, features: FeatureSettings | None = None
) -> None:
    """Write the model beside the marker `finished`. `content` is its key when it was planned.

    `features` is the front end of an ONNX file that names none.
    """
    # Imported here, since the other job needs no torch.
    from xvecflow.system.importing import write_model

    described = describe_import(source, features.model_dump() if features else None)
    # The plan checked that the user trusts any code in the model, so it must not have changed
    # since.
    _require_unchanged(source, described.model_key, content)
    with atomic_path(finished.with_name("model")) as folder:
        write_model(described, folder, trust_code=True)
        # A copy of the description has no cached checksum, and so reads the weights again.
        _require_unchanged(source, replace(described).model_key, content)
    write_text(finished, "")


def import_backend(output: Path, source: Path, layer: str, content: str | None = None) -> None:
    """Write the back end of the model in `source`, whose key is `content`, or a plain cosine."""
    described = describe_import(source)
    if content is not None:
        _require_unchanged(source, described.backend_key, content)
    own = described.backend if content else None
    (own or described.plain_cosine(layer)).save(output)


def _require_unchanged(source: Path, found: str, planned: str) -> None:
    if found != planned:
        raise InputError(f"{source}: has changed since this run began. Repeat the command.")
