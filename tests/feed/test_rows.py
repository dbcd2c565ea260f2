import itertools
import json

import numpy as np
import pytest

import mypkg as wb
from tests.feed.samples import OBJECTIVES, batches_of, named_tokenizer, store_of, texts, tokenizer, windows_and_rows


@pytest.mark.parametrize("name", ["gpt2", "llama", "bert"])
def test_every_input_leads_to_its_characters_in_its_record(name, request, tmp_path):
    tok = named_tokenizer(name, request)
    documents = {}
    stores = {}
    for seed, source in enumerate(["web", "code"]):
        documents[source] = texts(40, longest=12, seed=seed)
        path = tmp_path / f"{source}.jsonl"
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in documents[source]))
        stores[source] = wb.tokenize(wb.read(path), tok, tmp_path / f"store{seed}")
    for objective, packing in itertools.product(OBJECTIVES[:6], ["concat", "documents"]):
        batches = batches_of(wb.Mix(stores), objective, seq_len=40, batch_size=4, packing=packing)
        batch = batches[1]
        roles = windows_and_rows(batches, 1)[1].all_roles()
        checked = 0
        for row, pos in np.ndindex(4, 40):
            origin = batches.trace(1, row, pos)
            assert (origin is None) == (roles[row, pos] in (wb.Role.PADDING, wb.Role.MARKER, wb.Role.SENTINEL))
            if origin is None:
                continue
            text = documents[origin.source][origin.record - 1]
            assert (origin.source, origin.file) == (batch.sources[row], f"{origin.source}.jsonl")
            assert text[origin.start : origin.end] == origin.text
            assert origin.document_id in [one.document_id for one in batches.documents(1, row)]
            token = batch.targets[row, pos] if roles[row, pos] == wb.Role.MASKED else batch.inputs[row, pos]
            piece = tok.decode([token], continuation=True)
            if tok.is_special[token] or "\ufffd" in piece:
                assert origin.text == "" if token == tok.eos_id else origin.text
            elif name == "bert":
                assert not origin.text.isascii() or origin.text.strip().lower() == piece.strip()
                checked += 1
            else:
                assert origin.text == piece or (origin.start == 0 and " " + origin.text == piece)
                checked += 1
        assert checked > 40


@pytest.mark.parametrize("objective", OBJECTIVES, ids=repr)
@pytest.mark.parametrize("packing", ["concat", "documents"])
def test_a_traced_row_gives_the_store_position_and_document_of_each_input(objective, packing):
    tok = tokenizer("bytes")
    mix = wb.Mix({"a": store_of(texts(40, longest=6), tok), "b": store_of(texts(40, longest=6, seed=1), tok)})
    batches = batches_of(mix, objective, seq_len=96, batch_size=4, packing=packing)
    batch = batches[3]
    for row in range(4):
        traced = batches.traced_row(3, row)
        assert traced.source == batch.sources[row] and traced.store is mix.stores[traced.source]
        assert (traced.rows.inputs[0] == batch.inputs[row]).all()

        roles = traced.rows.all_roles()[0]
        is_stored = traced.store_positions >= 0
        assert (is_stored != np.isin(roles, [wb.Role.PADDING, wb.Role.MARKER, wb.Role.SENTINEL])).all()
        unmasked = np.where(roles == wb.Role.MASKED, batch.targets[row], batch.inputs[row])
        assert (traced.store.tokens()[traced.store_positions] == unmasked)[is_stored].all()

        times_claimed = sum(traced.inputs_from(document) for document in traced.documents())
        assert (times_claimed == is_stored).all()


class Backwards(wb.Objective):
    """Heeds no lengths, and passes its targets through `change`."""

    def __init__(self, change=lambda targets, keys: targets):
        self.change = change

    def build(self, windows):
        ids = windows.tokens[:, ::-1]
        targets = self.change(ids[:, 1:].copy(), windows.keys)
        return wb.Rows(ids[:, :-1].copy(), targets, np.arange(windows.seq_len, 0, -1))


@pytest.mark.parametrize(
    ("objective", "packing", "message"),
    [
        (Backwards(lambda ids, keys: np.random.default_rng().permuted(ids, axis=1)), "concat", "two results"),
        (Backwards(lambda ids, keys: np.random.default_rng(keys[0]).permuted(ids, axis=1)), "concat", "two results"),
        (Backwards(lambda ids, keys: np.full_like(ids, -1)), "concat", "id -1, outside the vocabulary"),
        (Backwards(), "documents", "past the end of a short window"),
    ],
)
def test_a_faulty_objective_of_ones_own_is_refused(objective, packing, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.Batches(store_of(texts(20), tokenizer("bytes")), objective, seq_len=16, batch_size=2, packing=packing)


def test_documents_are_isolated_in_whatever_order_an_objective_puts_them():
    store = store_of(["ab", "cd", "ef"], tokenizer("bytes"))
    batch = wb.Batches(store, Backwards(), seq_len=8, batch_size=1, isolate_documents=True)[0]
    assert batch.segments.tolist() == [[2, 2, 2, 1, 1, 1, 0, 0]]
    assert batch.positions.tolist() == [[0, 1, 2, 0, 1, 2, 0, 1]]
