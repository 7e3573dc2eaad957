"""The charts' style, and pictures as data addresses, so that a page needs no other file."""

import warnings
from base64 import b64encode
from io import BytesIO

import matplotlib.style
from matplotlib.figure import Figure

styled = matplotlib.style.context(
    [
        "default",  # Not the user's settings, which could send names through TeX.
        {
            "text.parse_math": False,
            "svg.fonttype": "none",  # The browser draws the text, and has fonts for every script.
            "svg.hashsalt": "bns",
            "font.size": 8.5,
            "lines.markersize": 4,
            "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.edgecolor": "#94a3b8",
            "xtick.color": "#475569",
            "ytick.color": "#475569",
        },
    ]
)


def svg(figure: Figure, bbox_inches: str | None = None) -> str:
    return address("svg+xml", svg_file(figure, bbox_inches))


def svg_file(figure: Figure, bbox_inches: str | None = None) -> BytesIO:
    file = BytesIO()
    with warnings.catch_warnings():
        # Of the font that matplotlib measures text with, which draws nothing here.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(file, format="svg", bbox_inches=bbox_inches, metadata={"Date": None})
    return file


def address(kind: str, file: BytesIO) -> str:
    return f"data:image/{kind};base64,{b64encode(file.getvalue()).decode()}"
