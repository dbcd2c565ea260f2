import json
import random
import string
from pydoc_data.topics import topics

import numpy as np
import pytest

import mypkg as wb

PARAGRAPHS = [" ".join(text.split()) for text in topics["specialnames"].split("\n\n") if len(text) > 150]


def test_a_steps_own_checkpoint_gives_back_its_logged_losses(tmp_path):
    tokenizer = wb.load_tokenizer("bytes")
    store = wb.TokenStore.from_ids([[*tokenizer.encode(text), tokenizer.eos_id] for text in PARAGRAPHS[3:]], tokenizer)
    batches = wb.Batches(store, seq_len=32, batch_size=4)
    run = wb.train(batches, tmp_path, steps=10, model=wb.ModelConfig(layers=1, width=16, heads=2))
    explained = wb.explain_step(run.path, 6, checkpoint=6)
    np.testing.assert_allclose(explained.losses.mean(1), run.row_losses[6], 1e-5)
    assert explained.documents()["scored"].sum() == 4 * 32
    with pytest.raises(wb.WorkbenchError, match="below 10"):
        wb.explain_step(run, 10)


def test_planted_garbage_is_found_from_the_spikes_down_to_its_lines(tmp_path):
    texts = PARAGRAPHS[:120]
    generator = random.Random(0)
    planted = {}
    for line in (20, 55, 90):
        planted[line] = "".join(generator.choices(string.ascii_uppercase + string.punctuation, k=128))
        texts.insert(line - 1, planted[line])
    (tmp_path / "web.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    store = wb.tokenize(wb.read(tmp_path / "web.jsonl"), wb.load_tokenizer("bytes"), tmp_path / "store")
    batches = wb.Batches(store, seq_len=64, batch_size=8)
    wb.train(batches, tmp_path / "run", steps=len(batches), model=wb.ModelConfig(layers=1, width=32, heads=2))

    run = wb.open_run(tmp_path / "run")
    found = []
    for spike in run.spikes().head(5).itertuples():
        worst = wb.explain_step(run, spike.step).documents().iloc[0]
        assert worst["document_id"] in run.rows(spike.step)["documents"][spike.row]
        found.append((worst["file"], worst["record"]))
    assert set(found) == {("web.jsonl", line) for line in planted}
