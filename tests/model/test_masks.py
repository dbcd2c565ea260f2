"""The forms of a mask that hold no [length, length] array, against the one that does."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounter
from torch._subclasses import FakeTensorMode
from torch.nn.attention.flex_attention import create_block_mask
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import mypkg as wb
from mypkg.model import attention, flex, pieces
from mypkg.model.attention import attention_mask
from mypkg.model.transformer import Block
from mypkg.training.models import features, on_device

KINDS = ["documents", "one document", "prefix", "packed prefix", "padded", "scattered"]
CPU = torch.device("cpu")


def layout(kind, rows, length):
    """The segments and reach of rows that all differ."""
    random = np.random.default_rng(length)
    index = np.arange(length)
    documents = np.cumsum(random.random((rows, length)) < 3 / length, axis=1)
    cut = random.integers(length // 2, length, (rows, 1))
    arrays = {
        "documents": (documents, None),
        "one document": (documents * 0, None),
        "prefix": (None, np.maximum(index, cut)),
        "packed prefix": (documents, np.maximum(index, cut)),
        "padded": (None, cut + index * 0),
        "scattered": (random.integers(0, 3, (rows, length)), index + random.integers(0, length, (rows, length))),
    }
    return [None if array is None else torch.from_numpy(array) for array in arrays[kind]]


def heads(rows, length, width=8):
    return torch.randn(3, rows, 2, length, width, generator=torch.Generator().manual_seed(0))


def small_model():
    model = wb.Transformer(wb.ModelConfig(layers=1, width=16, heads=2, vocab_size=50))
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.3, generator=generator)
    return model


class Largest(TorchDispatchMode):
    """Notes the most elements of any tensor that is made."""

    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        sizes = [leaf.numel() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        self.elements = max([self.elements, *sizes])
        return result


@pytest.fixture
def short_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "QUERIES_IN_A_PIECE", 16)
    monkeypatch.setattr(attention, "_LONGEST_DENSE_ROW", 16)


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()
    yield
    torch.compiler.reset()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("on_cpu", [True, False])
def test_pieces_give_the_values_and_gradients_of_the_full_mask(kind, on_cpu, short_pieces):
    arrays = layout(kind, 2, 101)
    parts = heads(2, 101).requires_grad_()
    ours = pieces.PiecewiseMask(*arrays).attend(*parts) if on_cpu else pieces._attend_anywhere(*parts, *arrays)
    plain = F.scaled_dot_product_attention(*parts, attn_mask=attention_mask(*arrays))
    torch.testing.assert_close(ours, plain)
    gradients = [torch.autograd.grad(mixed.square().sum(), parts) for mixed in (ours, plain)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["documents", "one document", "prefix", "padded"])
@pytest.mark.parametrize("on_cpu", [True, False])
def test_memory_grows_with_the_length_and_not_its_square(kind, on_cpu, monkeypatch):
    strips = []  # `Largest` cannot look into an operator
    rule = pieces.may_attend
    monkeypatch.setattr(pieces, "may_attend", lambda *arrays: strips.append(rule(*arrays)) or strips[-1])
    if not on_cpu:
        monkeypatch.setattr(pieces, "_attend_on_cpu", lambda *arguments: [pieces._attend_anywhere(*arguments)])

    def largest_and_kept(length):
        kept = {}

        def keep(tensor):
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with Largest() as largest:
            with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
                total = small_model()(torch.zeros(1, length, dtype=int), None, *layout(kind, 1, length)).sum()
            total.backward()
        return largest.elements, sum(kept.values())

    largest, kept = largest_and_kept(3072)
    assert max(largest, *map(torch.numel, strips)) <= 512 * 3072
    assert kept <= 2 * largest_and_kept(1536)[1]


def test_long_rows_give_the_same_bits_each_time_also_under_autocast(short_pieces):
    model = small_model()
    arguments = (torch.arange(40)[None], None, *layout("packed prefix", 1, 40))
    found = []
    for _ in range(2):
        with torch.autocast("cpu", torch.bfloat16):
            total = model(*arguments).float().square().sum()
        found.append(torch.autograd.grad(total, list(model.parameters())))
    torch.testing.assert_close(*found, atol=0, rtol=0)


def test_the_operator_on_a_cpu_is_described_rightly_to_the_compiler(short_pieces):
    parts = [part.clone().requires_grad_() for part in heads(2, 40)]
    torch.library.opcheck(pieces._attend_on_cpu, (*parts, *layout("documents", 2, 40)))


def listed(blocks, name):
    """The blocks that a list names, as bool [rows, lines, blocks]."""
    counts = blocks[f"{name}_num_blocks"][:, 0]
    indices = blocks[f"{name}_indices"][:, 0].long()
    is_counted = torch.arange(indices.shape[-1]) < counts[..., None]
    return torch.zeros_like(is_counted).scatter(2, indices, is_counted)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("length", [5, 128, 700])
def test_the_block_lists_and_their_function_say_what_the_batch_says(kind, length):
    arrays = layout(kind, 3, length)
    mask = flex.flex_mask(*arrays, rows=3)
    partial, full = listed(mask.blocks, "kv"), listed(mask.blocks, "full_kv")
    assert not (partial & full).any()
    assert torch.equal(listed(mask.blocks, "q"), partial.mT) and torch.equal(listed(mask.blocks, "full_q"), full.mT)

    def by_token(blocks):
        return blocks.repeat_interleave(128, 1).repeat_interleave(128, 2)

    seen = by_token(full) | (by_token(partial) & attention_mask(mask.segments, mask.reach)[:, 0])
    assert torch.equal(seen[:, :length, :length], attention_mask(*arrays)[:, 0])
    assert not seen[:, :length, length:].any()


@pytest.mark.parametrize("kind", ["documents", "prefix", "padded"])
def test_the_block_lists_are_those_that_torch_finds_from_the_full_mask(kind):
    arrays = layout(kind, 2, 768)
    dense = attention_mask(*arrays)[:, 0]
    theirs = create_block_mask(lambda row, head, query, key: dense[row, query, key], 2, None, 768, 768, "cpu")
    for name, ours in flex.flex_mask(*arrays, rows=2).blocks.items():
        torch.testing.assert_close(ours, getattr(theirs, name), check_stride=True)


def test_flex_attention_gives_the_values_of_the_full_mask_at_many_shapes(fresh_compiler, monkeypatch):
    compiler = CompileCounter()
    compiled = torch.compile(flex._flex, backend=compiler, fullgraph=True)
    monkeypatch.setattr(flex, "_compiled_flex", lambda: compiled)
    for number, length in enumerate(range(200, 700, 45)):
        rows = 2 + number % 3
        arrays = layout(KINDS[number % len(KINDS)], rows, length)
        parts = heads(rows, length, width=12)
        plain = F.scaled_dot_product_attention(*parts, attn_mask=attention_mask(*arrays))
        torch.testing.assert_close(flex.flex_mask(*arrays, rows).attend(*parts), plain)
    assert 1 <= compiler.frame_count <= 3


def test_the_fused_kernel_of_a_cpu_follows_the_block_lists(fresh_compiler):
    arrays = layout("packed prefix", 2, 700)
    parts = heads(2, 700, width=12)
    mask = flex.flex_mask(*arrays, rows=2)
    plain = F.scaled_dot_product_attention(*parts, attn_mask=attention_mask(*arrays))
    torch.testing.assert_close(mask.attend(*parts), plain)
    mask.blocks["full_kv_num_blocks"].zero_()
    assert not torch.allclose(mask.attend(*parts), plain, atol=1e-2)


def test_uncompiled_flex_attention_never_computes_all_scores():
    parts = heads(1, 2048)
    with torch.compiler.set_stance("force_eager"), Largest() as largest:
        flex.flex_mask(*layout("prefix", 1, 2048), rows=1).attend(*parts)
    assert largest.elements <= 512 * 2048


def test_the_block_lists_are_made_on_the_device_without_reading_it():
    with FakeTensorMode(), Largest() as largest:  # a fake tensor raises if its values are read
        segments = torch.empty(2, 16_000, dtype=torch.int64, device="meta")
        mask = flex.flex_mask(segments, None, rows=2)
    assert {tensor.device for tensor in mask.blocks.values()} == {segments.device}
    assert largest.elements <= 2 * 16_000


@pytest.mark.parametrize("form", ["dense", "pieces", "flex", "all"])
def test_the_model_compiles_to_one_graph_for_all_batches(form, fresh_compiler, monkeypatch):
    if form == "pieces":
        monkeypatch.setattr(pieces, "QUERIES_IN_A_PIECE", 16)
        monkeypatch.setattr(attention, "_LONGEST_DENSE_ROW", 16)
    model = small_model().requires_grad_(form != "flex")  # FlexAttention has no backward pass on a CPU
    ids = np.arange(40)[None]
    batches = []
    for size in (7, 19):
        arrays = (None, None, ids * 0 + 39) if form == "all" else (ids % size, ids // size, np.maximum(ids, 3))
        batches.append(on_device(wb.Batch(ids + size % 10, ids, *arrays), CPU))
    with torch.no_grad():
        expected = [model(batch.inputs, batch.positions, batch.segments, batch.reach, head=False) for batch in batches]

    monkeypatch.setattr(attention, "can_use_flex", lambda *_: form == "flex")
    compiler = CompileCounter()
    compiled = torch.compile(features, backend=compiler, fullgraph=True, dynamic=False)
    torch.testing.assert_close([compiled(model, batch) for batch in batches], expected, atol=1e-4, rtol=1e-4)
    assert compiler.frame_count == 1


@pytest.mark.parametrize("edit", ["hook", "subclass", "instance", "class"])
def test_a_users_block_gets_the_mask_as_a_tensor(edit, short_pieces, monkeypatch):
    got = []
    stock_forward = Block.forward

    def forward(self, x, mask, factors):
        got.append(mask)
        return stock_forward(self, x, mask, factors)

    model = small_model()
    block = model.blocks[0]
    if edit == "hook":
        block.register_forward_pre_hook(lambda _, arguments: got.append(arguments[1]))
    elif edit == "subclass":
        block.__class__ = type("Own", (Block,), {"forward": forward})
    elif edit == "instance":
        block.forward = forward.__get__(block)
    else:
        monkeypatch.setattr(Block, "forward", forward)
    ids = np.arange(40)[None]
    for arrays in ((ids // 9, None), (None, ids * 0 + 39)):
        batch = on_device(wb.Batch(ids, ids, None, *arrays), CPU)
        features(model, batch)
        assert torch.equal(got.pop(), attention_mask(batch.segments, batch.reach))


def test_an_edited_norm_is_called():
    ids = torch.arange(8)[None]
    before = small_model()(ids)
    hooked, retuned = small_model(), small_model()
    hooked.norm.register_forward_hook(lambda module, arguments, output: 2 * output)
    retuned.norm.eps = 100.0
    torch.testing.assert_close(hooked(ids), 2 * before)
    assert not torch.allclose(retuned(ids), before, atol=1e-2)
