import json

import numpy as np
import pytest

import mypkg as wb
from tests.feed.samples import OBJECTIVES, batches_of, named_tokenizer, replay, texts


@pytest.mark.parametrize("name", ["gpt2", "llama", "bert"])
def test_every_input_leads_to_its_characters_in_its_record(name, request, tmp_path):
    tok, documents, stores = named_tokenizer(name, request), {}, {}
    for seed, source in enumerate(["web", "code"]):
        documents[source] = texts(40, longest=12, seed=seed)
        path = tmp_path / f"{source}.jsonl"
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in documents[source]))
        stores[source] = wb.tokenize(wb.read(path), tok, tmp_path / f"store{seed}")
    for objective, packing in [
        (objective, packing) for objective in OBJECTIVES[:6] for packing in ("concat", "documents")
    ]:
        batches = batches_of(wb.Mix(stores), objective, seq_len=40, batch_size=4, packing=packing)
        batch, roles, checked = batches[1], replay(batches, 1)[1].all_roles(), 0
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
