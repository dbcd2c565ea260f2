"""Other tokenizers beside GPT-2's, from a file to a finished store on one core; and the making of a mix of many stores.

"With NFC" is GPT-2's own vocabulary behind that normalizer, so the ratio is the cost of NFC alone. Each engine is built
before the clock starts, and the median is of calls that have seen the text before.
"""

import os
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import GPT2, Bench, Result, even_files, seconds

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
N_STORES = 1000


def _mix_seconds(store: Path) -> float:
    """The time to open `N_STORES` copies of `store` and to mix them."""
    import mypkg as wb

    copies = [shutil.copytree(store, store.with_name(f"copy-{i}"), copy_function=os.link) for i in range(N_STORES)]
    return seconds(lambda: wb.Mix([wb.open_tokens(copy) for copy in copies]))


def run(bench: Bench) -> Iterator[Result]:
    import tokenizers
    from huggingface_hub import hf_hub_download

    import mypkg as wb

    scratch = bench.scratch / "tokenizers"
    source, size = even_files(scratch / "text", [text for name in bench.corpora for text in bench.texts(name)], 1)
    tokenize = partial(wb.tokenize, executor=wb.Serial(), overwrite=True, progress=False)

    def speed(tok: wb.Tokenizer) -> float:
        tok.encode("")
        return size / seconds(lambda: tokenize(wb.read(source), tok, scratch / "store"))

    gpt2 = wb.load_tokenizer(GPT2)
    composing = tokenizers.Tokenizer.from_file(hf_hub_download(GPT2, "tokenizer.json"))
    composing.normalizer = tokenizers.normalizers.NFC()
    peer = speed(gpt2)
    for name, tok, target in [
        ("SmolLM2", wb.load_tokenizer(SMOLLM2, eos="<|endoftext|>"), "0.5"),
        ("NFC", wb.load_tokenizer(composing), "0.67"),
    ]:
        ours = speed(tok)
        job = f"tokenize {size:.0f} MB on one core, with {name}"
        yield Result(job, f"{ours:.0f} MB/s", f"with GPT-2: {peer:.0f} MB/s", ours / peer, target)

    tokenize(wb.read(source), gpt2, scratch / "small", max_tokens=10_000)
    yield Result(f"open and mix {N_STORES:,} stores", f"{_mix_seconds(scratch / 'small'):.2f} s", target="under 2 s")
