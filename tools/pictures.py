"""Take the pictures of the views in a real JupyterLab, on the sample corpora, into nbs/images/.

    python -m tools.pictures               all of them, each in the light and the dark theme
    python -m tools.pictures batches run   only these

Stores, runs and studies are kept in workbench-pictures/, so only the first call has to train.
"""

import sys
from collections.abc import Callable
from pathlib import Path

from PIL import Image
from playwright.sync_api import Locator, expect

from tools.lab import Lab, open_lab

ROOT = Path(__file__).resolve().parent.parent
IMAGES, FOLDER = ROOT / "nbs" / "images", ROOT / "workbench-pictures"
WIDTH, SCALE = 1200, 1.5

SETUP = """
import mypkg as wb

prose, held_out = wb.sample_corpus("docs").filter(wb.Length(200)).dedup(wb.Exact()).split(0.05)
prose = prose.decontaminate(held_out)
code = wb.sample_corpus("code").take(120).decontaminate(held_out)
tok = wb.train_tokenizer([prose, code], vocab_size=4096, path="bpe-4096")
stores = {"prose": wb.tokenize(prose, tok, "prose"), "code": wb.tokenize(code, tok, "code")}
val = wb.tokenize(held_out, tok, "held-out")
causal = wb.Batches(stores["prose"], seq_len=96, batch_size=8)
training = {"model": wb.ModelConfig(layers=2, width=64, heads=2), "val": val, "val_bytes": 8000}
"""


def corpus(lab: Lab) -> Locator:
    stages = "filter(wb.Length(300), wb.UniqueWords(40), wb.Language('en')).dedup(wb.MinHash())"
    output = lab.run(f"wb.inspect(wb.sample_corpus('docs').{stages})")
    lab.tab(output, "Thresholds")
    lab.slide(output, "Limit", 0.15)
    expect(output).not_to_contain_text("No document flips")
    return output


def tokenizer(lab: Lab) -> Locator:
    text = "A naïve tokenizer splits café and 1234567 into pieces.\ndef add(a, b):\n    return a + b"
    return lab.run(f"wb.inspect(tok, other=wb.train_tokenizer(prose, vocab_size=512, path='bpe-512'), text={text!r})")


def store(lab: Lab) -> Locator:
    output = lab.run("wb.inspect(stores['prose'])")
    lab.tab(output, "Lengths and tokens")
    expect(output.locator("svg:visible").first).to_be_visible()
    return output


def mix(lab: Lab) -> Locator:
    return lab.run("wb.inspect(wb.Mix(stores, tokens={'prose': 3_000_000, 'code': 600_000}))")


def batches(lab: Lab) -> Locator:
    lab.run("spans = causal.replace(objective=wb.SpanCorruption(), seq_len=128)")
    output = lab.run("wb.inspect(spans, step=155)")
    texts = lab.value("[getattr(spans.trace(155, 0, pos), 'text', '') for pos in range(32)]")
    longest = max(range(len(texts)), key=lambda pos: len(texts[pos].strip()))
    output.locator(f'[data-action="token"][data-pos="{longest}"]').first.click()
    expect(output.locator("mark").first).to_be_visible()
    return output


def schedule(lab: Lab) -> Locator:
    return lab.run("wb.inspect(wb.WSD(3e-3, warmup=500, total=10_000))")


def run(lab: Lab) -> Locator:
    return lab.run("wb.inspect(wb.train(causal, 'causal', steps=300, **training), step=240)")


def find(lab: Lab) -> Locator:
    output = run(lab)
    lab.tab(output, "Find")
    output.get_by_placeholder("Any text").fill("context manager")
    output.get_by_role("button", name="Find", exact=True).click()
    expect(output.locator("circle[data-row]").first).to_be_visible()
    return output


def study(lab: Lab) -> Locator:
    variants = "{'prose': causal, 'half code': causal.replace(data=wb.Mix(stores, weights={'prose': 1, 'code': 1}))}"
    return lab.run(f"wb.inspect(wb.ablate({variants}, 'prose-or-mix', steps=80, seeds=3, **training))")


def breakdown(lab: Lab) -> Locator:
    output = study(lab)
    lab.tab(output, "Breakdown")
    output.locator('[data-action="open"]').first.click()
    expect(output.locator(".wb-text")).to_be_visible()
    return output


def search(lab: Lab) -> Locator:
    lab.run("""short = wb.sample_corpus("code").filter(wb.Length(300, 4000))
targets = {"prose": val, "code": short.decontaminate(prose).decontaminate(code)}
sizes = {"steps": 40, "seq_len": 96, "batch_size": 8, "model": training["model"], "val_bytes": 32_000}
found = wb.search_mix(stores, "search", val=targets, **sizes)""")
    return lab.run("wb.inspect(found)")


SCENES = [corpus, tokenizer, store, mix, batches, schedule, run, find, study, breakdown, search]


def stage(lab: Lab, scene: Callable[[Lab], Locator]) -> Locator:
    """The output of a scene that raised no error. On a busy machine anywidget can give up on a part, so try again."""
    for _ in range(3):
        lab.faults.clear()
        output = scene(lab)
        expect(output.locator(".wb-pane").first).to_be_visible()
        if not (errors := output.get_by_role("alert").all_inner_texts() + lab.faults):
            return output
    sys.exit(f"The {scene.__name__} view went wrong: {errors}")


def shrink(path: Path) -> None:
    """Rewrite a screenshot with 256 colours, at about a third of its size."""
    with Image.open(path) as image:
        small = image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    small.save(path, optimize=True)


def main(names: list[str]) -> None:
    scenes = {scene.__name__: scene for scene in SCENES}
    if unknown := set(names) - set(scenes):
        sys.exit(f"There is no picture called {', '.join(sorted(unknown))}. Choose from: {', '.join(scenes)}.")
    with open_lab(FOLDER, width=WIDTH, scale=SCALE) as lab:
        lab.run(SETUP)
        outputs = {name: stage(lab, scenes[name]) for name in names or scenes}
        for theme, suffix in (("light", ""), ("dark", "-dark")):
            lab.theme(theme)
            for name, output in outputs.items():
                lab.screenshot(output, path := IMAGES / f"{name}{suffix}.png")
                shrink(path)
                print(f"{path.relative_to(ROOT)}: {path.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main(sys.argv[1:])
