"""The Jinja environment of the report and the player."""

from collections.abc import Callable

import jinja2

from xvecflow.formats.quantities import counted, duration, in_units, rounded_up


def load_template(name: str, **filters: Callable[..., object]) -> jinja2.Template:
    """Return a file of templates/, which may use `filters` as well as those for quantities."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("xvecflow.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        counted=counted,
        duration=duration,
        in_units=in_units,
        rounded_up=rounded_up,
        thousands="{:,}".format,
        **filters,
    )
    return environment.get_template(name)
