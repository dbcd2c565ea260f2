"""Render the docs site into _docs/ and check its links and its search. No notebook is run.

python -m tools.docs                        the whole site
python -m tools.docs index "tutorials/*"    only these pages, for a quick look, with no check
"""

import sys
from pathlib import Path

from . import api, links, search, site

ROOT = Path(__file__).resolve().parents[2]
OUT = ROOT / "_docs"


def faults() -> list[str]:
    with search.browse(OUT) as tab:
        unfound = search.faults(tab, api.searches())
    return links.site_faults(OUT) + links.repository_faults(ROOT) + unfound


def main(only: list[str]) -> None:
    if any(word.startswith("-") for word in only):
        sys.exit(__doc__)
    site.build(ROOT, OUT, only or ["*"])
    if not only and (found := faults()):
        sys.exit("\n".join(found))
    print(f"{len(list(OUT.rglob('*.html')))} pages are in _docs/. The search needs a server:")
    print("python3 -m http.server --bind 127.0.0.1 --directory _docs")


main(sys.argv[1:])
