"""Fills the templates, in which every value is escaped, and fits names into tight places."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from rich.cells import cell_len, set_cell_size
from rich.filesize import decimal

_TEMPLATES = Environment(
    loader=PackageLoader("bns.outputs.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(bytes=decimal, commas="{:,}".format, percent="{:.1%}".format)
# XML has no way to write these two, though a name can hold them.
_NONCHARACTERS = dict.fromkeys((0xFFFE, 0xFFFF), "\N{REPLACEMENT CHARACTER}")


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values).translate(_NONCHARACTERS)


def shorten(name: str, letters: int) -> str:
    """To the width of so many Latin letters; a Chinese one takes two."""
    name = name.translate(_NONCHARACTERS)
    return name if cell_len(name) <= letters else set_cell_size(name, letters - 1).rstrip() + "…"


def isolate(name: str) -> str:
    """Keeps a right-to-left name from reordering the words beside it, as HTML's <bdi> does."""
    return f"\N{FIRST STRONG ISOLATE}{name}\N{POP DIRECTIONAL ISOLATE}"
