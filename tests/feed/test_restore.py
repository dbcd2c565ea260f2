import json
from dataclasses import dataclass

import pytest

import mypkg as wb
from mypkg.feed.restore import restore_batches, save_batches
from tests.feed.samples import OBJECTIVES, batches_of, store_of, texts, tokenizer

MORE = [wb.UL2(weights={"R": 1, "S": 2, "X": 4}, modes={"S": None}), wb.FIM(markers=["<a>", "<b>", "<c>"], cut="token")]


@pytest.mark.parametrize("objective", OBJECTIVES + MORE, ids=lambda objective: objective.name)
def test_saved_batches_come_back_after_a_move(objective, tmp_path):
    tok = tokenizer("bytes")
    stores = {"disk": wb.tokenize(wb.Corpus.from_texts(texts(40)), tok, tmp_path / "old/store").take(2000)}
    mix = wb.Mix(stores | {"memory": store_of(texts(20), tok)}, weights=[0.7, 0.1], stages={100: [1, 2]})
    batches = batches_of(mix, objective, seq_len=32, batch_size=4, seed=3, isolate_documents=True)
    saved = json.dumps(save_batches(batches, tmp_path / "old/run"))
    expected = batches[5]
    (tmp_path / "old").rename(tmp_path / "new")
    again = restore_batches(json.loads(saved), tmp_path / "new/run")
    assert again.spec() == batches.spec() and (again[5].inputs == expected.inputs).all()


@dataclass(frozen=True)
class Mine(wb.Causal):
    strength: int = 1


def test_an_objective_of_ones_own_is_passed_again_and_checked(tmp_path):
    batches = wb.Batches(store_of(texts(20), tokenizer("bytes")), Mine(), seq_len=8, batch_size=2)
    saved = json.loads(json.dumps(save_batches(batches, tmp_path)))
    with pytest.raises(wb.WorkbenchError, match="Pass it again"):
        restore_batches(saved, tmp_path)
    with pytest.raises(wb.WorkbenchError, match="strength: was 1, now 2"):
        restore_batches(saved, tmp_path, Mine(2))
    assert restore_batches(saved, tmp_path, Mine()).spec() == batches.spec()
