"""Filling the Jinja templates that lie beside the modules that own them."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jinja2


def render(template: Path, filters: Mapping[str, Callable[..., object]], /, **values: Any) -> str:
    """A template imports others by a path that is absolute or starts from its own folder. HTML is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (template.parent / name).read_text(encoding="utf-8")),
        autoescape=".html" in template.suffixes,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(filters)
    return environment.get_template(template.name).render(values)
