"""Tokenizer training beside the tokenizers trainer: the same text, word pattern and number of merges, on all cores."""

from collections.abc import Iterator

import tokenizers

import mypkg as wb
from benchmarks.harness import Bench, Result, seconds
from mypkg.tokens.tokenizer.sample import cut_to
from mypkg.tokens.tokenizer.tokenizer import RESERVED

VOCAB_SIZE, TRAINING_BYTES, HELD_OUT_BYTES = 32768, 32_000_000, 2_000_000


def _peer(texts: list[str]) -> tokenizers.Tokenizer:
    peer = tokenizers.Tokenizer(tokenizers.models.BPE())
    peer.pre_tokenizer = splitter = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=VOCAB_SIZE, initial_alphabet=splitter.alphabet(), special_tokens=list(RESERVED), show_progress=False
    )
    peer.train_from_iterator(texts, trainer)
    return peer


def _leading(texts: list[str], max_bytes: int) -> list[str]:
    return [piece.decode() for piece in cut_to([text.encode() for text in texts], max_bytes)]


def run(bench: Bench) -> Iterator[Result]:
    training, held_out = [], []
    for name in bench.corpora:
        texts = bench.texts(name)
        held_out += _leading(texts[::10], HELD_OUT_BYTES // len(bench.corpora))
        del texts[::10]
        training += _leading(texts, TRAINING_BYTES // len(bench.corpora))

    ours, peers = [], []
    wb.train_tokenizer(training[:1], vocab_size=400, progress=False)  # compiles the kernel, if it is not cached
    our_time = seconds(lambda: ours.append(wb.train_tokenizer(training, vocab_size=VOCAB_SIZE, progress=False)))
    peer_time = seconds(lambda: peers.append(_peer(training)), repeats=1)
    megabytes = sum(len(text.encode()) for text in training) / 1e6
    yield Result(
        f"Train {ours[0].vocab_size:,} tokens on {megabytes:.0f} MB",
        f"{our_time:.2f} s",
        f"tokenizers {peer_time:.2f} s",
        peer_time / our_time,
        "at least 2",
    )

    size = sum(len(text.encode()) for text in held_out)
    peers[0].encode_special_tokens = True
    our_rate = size / len(ours[0].encode_batch(held_out)[0])
    peer_rate = size / sum(map(len, peers[0].encode_batch_fast(held_out)))
    yield Result(
        "Bytes per token on held-out text",
        f"{our_rate:.4f}",
        f"tokenizers {peer_rate:.4f}",
        our_rate / peer_rate,
        "at least 0.99",
    )
