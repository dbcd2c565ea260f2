"""Tiny data and a tiny model for the tests of plots."""

import mypkg as wb

BYTES = wb.load_tokenizer("bytes")
TINY = wb.ModelConfig(layers=1, width=8, heads=2)
VAL = wb.Corpus.from_texts(["held-out text, " * 10])


def batches_of(text="training text, ", **options):
    store = wb.TokenStore.from_ids(BYTES.encode(text * 40), BYTES)
    return wb.Batches(store, **{"seq_len": 24, "batch_size": 2} | options)


def labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]
