"""The peer: GPT-2 and a training loop in the manner of nanoGPT, with all of its usual speed-ups and no bookkeeping."""

import time
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn


class Workload(NamedTuple):
    """What both loops are timed on. A step has `batch_size` rows, of which `micro_batch_size` are computed at once."""

    layers: int
    width: int
    heads: int
    vocab_size: int
    seq_len: int
    batch_size: int
    micro_batch_size: int
    warm_steps: int
    timed_steps: int
    precision: str

    @property
    def timed_tokens(self) -> int:
        return self.timed_steps * self.batch_size * self.seq_len


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width, bias=False)
        self.query_key_value = nn.Linear(width, 3 * width, bias=False)
        self.attention_out = nn.Linear(width, width, bias=False)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width, bias=False),
            nn.Linear(width, 4 * width, bias=False),
            nn.GELU(),
            nn.Linear(4 * width, width, bias=False),
        )

    def forward(self, hidden: Tensor) -> Tensor:
        parts = self.query_key_value(self.attention_norm(hidden)).chunk(3, dim=2)
        query, key, value = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)  # no mask, so a flash kernel
        hidden = hidden + self.attention_out(mixed.transpose(1, 2).flatten(2))
        return hidden + self.mlp(hidden)


class GPT(nn.Module):
    """It returns its loss, so that the loss is compiled with it. Its head is its table of tokens."""

    def __init__(self, work: Workload) -> None:
        super().__init__()
        self.tokens = nn.Embedding(work.vocab_size + -work.vocab_size % 64, work.width)  # 50,257 becomes 50,304
        self.positions = nn.Embedding(work.seq_len, work.width)
        self.blocks = nn.Sequential(*(Block(work.width, work.heads) for _ in range(work.layers)))
        self.norm = nn.LayerNorm(work.width, bias=False)
        for weight in self.parameters():
            if weight.ndim == 2:
                nn.init.normal_(weight, std=0.02)

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        hidden = self.blocks(self.tokens(inputs) + self.positions.weight)
        logits = F.linear(self.norm(hidden), self.tokens.weight)
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def now(device: torch.device) -> float:
    """The time, once `device` has done all that it was given."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def tokens_per_second(work: Workload, ids: NDArray[np.uint16], device: torch.device) -> float:
    """Train on random windows of `ids`. The host never waits for the device between the two readings of the clock."""
    is_cuda = device.type == "cuda"
    torch.set_float32_matmul_precision("high")  # TF32
    model = GPT(work).to(device)
    model.compile()
    optimizer = torch.optim.AdamW(model.parameters(), lr=6e-4, betas=(0.9, 0.95), weight_decay=0.1, fused=True)
    generator = np.random.default_rng(0)
    n_micro_batches = work.batch_size // work.micro_batch_size

    def windows(starts: NDArray[np.int64]) -> Tensor:
        tensor = torch.from_numpy(np.stack([ids[start : start + work.seq_len] for start in starts]).astype(np.int64))
        return tensor.pin_memory().to(device, non_blocking=True) if is_cuda else tensor

    def step() -> Tensor:
        for _ in range(n_micro_batches):
            starts = generator.integers(len(ids) - work.seq_len, size=work.micro_batch_size)
            with torch.autocast(device.type, torch.bfloat16, enabled=work.precision == "bfloat16"):
                loss = model(windows(starts), windows(starts + 1))
            (loss / n_micro_batches).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    for _ in range(work.warm_steps):
        step()
    began = now(device)
    losses = [step() for _ in range(work.timed_steps)]
    seconds = now(device) - began
    if not torch.stack(losses).isfinite().all():
        raise FloatingPointError("The plain loop diverged, so its speed means nothing.")
    return work.timed_tokens / seconds
