"""Code and saved outputs as finished HTML, which goes into the pages after Quarto has rendered their prose.

Quarto never parses these blocks. So an output shows exactly as it was saved, a `$`, `:::` or `{{< >}}` in a document
stays text, and the build does not pay for the many small elements of highlighted code and coloured tokens.
"""

import html
import re
from collections.abc import Mapping
from typing import Any

import pygments
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

ANSI = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
SLOT = re.compile(r"<!--block (\d+)-->")


class Blocks:
    """Holds pieces of HTML, and hands out a placeholder for each."""

    def __init__(self) -> None:
        self._held: list[str] = []

    def hold(self, markup: str) -> str:
        """The Markdown that stands for `markup`."""
        self._held.append(markup)
        return f"\n```{{=html}}\n<!--block {len(self._held) - 1}-->\n```\n"

    def fill(self, page: str) -> str:
        """A rendered page with its placeholders replaced."""
        return SLOT.sub(lambda slot: self._held[int(slot[1])], page)


def code(source: str, language: str = "python", kind: str = "example", links: Mapping[str, str] | None = None) -> str:
    """Highlighted source with a button that copies it. `links` has an address for each name that is to be a link."""
    spans = pygments.highlight(source, get_lexer_by_name(language or "text"), HtmlFormatter(nowrap=True))
    for name, address in (links or {}).items():
        spans = spans.replace(f'<span class="n">{name}</span>', f'<a href="{address}">{name}</a>')
    button = '<button class="doc-copy" title="Copy" aria-label="Copy"><i class="bi bi-clipboard"></i></button>'
    return f'<div class="doc-code doc-{kind}"><pre><code>{spans.rstrip()}</code></pre>{button}</div>'


def output(saved: Mapping[str, Any]) -> str:
    """The richest form of a saved output that needs no kernel. A live widget has none: its view is saved before it."""
    data = {kind: "".join(value) for kind, value in saved.get("data", {}).items()}
    text = ANSI.sub("", "".join(saved.get("text", "")) or data.get("text/plain", ""))
    if "text/html" in data:
        return f'<div class="doc-output">{data["text/html"]}</div>'
    if "image/png" in data:
        picture = f'<img alt="{html.escape(text)}" src="data:image/png;base64,{data["image/png"].strip()}">'
        return f'<div class="doc-output">{picture}</div>'
    if not text.strip():
        return ""
    return f'<pre class="doc-output">\n{html.escape(text.rstrip())}</pre>'
