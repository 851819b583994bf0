"""The base class of every group of settings."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict

# A list of names. A single name may be given as a plain string.
Names = Annotated[
    tuple[str, ...],
    BeforeValidator(
        lambda value: [value] if isinstance(value, str) else value,
        json_schema_input_type=list[str] | str,
    ),
]


class Settings(BaseModel):
    """A group of settings.

    A field's default never changes once released, and a new field's default keeps the old
    behaviour: cache keys and stored models omit defaults. Better values go into the presets.
    The docstring under a field is its description in the reference.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    def changed(self, *without: str) -> dict[str, Any]:
        """Return the values that differ from the defaults, leaving out the named fields."""
        return self.model_dump(
            mode="json", by_alias=True, exclude_defaults=True, exclude=set(without)
        )
