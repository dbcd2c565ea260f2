"""datatrove's own code reads our files and writes the same bytes."""

import pytest

import mypkg as wb
from mypkg.tokens.formats.datatrove import _readable_count


@pytest.mark.parametrize(("highest", "width"), [(65_535, 2), (65_536, 4)])
def test_datatrove_reads_our_files_and_writes_the_same_bytes(tmp_path, highest, width):
    from datatrove.pipeline.tokens.tokenizer import TokenizedFile
    from datatrove.utils.dataset import DatatroveFileDataset

    documents = [[1, 2, 3, 0], [highest, 0], [4, 5, 6, 7, 8, 0]] * 101
    wb.export(wb.TokenStore.from_ids(documents), tmp_path / "ours.ds", format="datatrove")
    row = DatatroveFileDataset(str(tmp_path / "ours.ds"), seq_len=11, token_size=width, return_positions=True)[0]
    assert row["input_ids"].tolist() == sum(documents[:3], [])
    assert row["positions"].tolist() == [0, 1, 2, 3, 0, 1, 0, 1, 2, 3, 4, 5]
    theirs = TokenizedFile(str(tmp_path), "theirs.ds", save_final_metadata=True, token_size=width)
    for ids in documents:
        theirs.write(ids, None)
    theirs.close()
    for suffix in (".ds", ".ds.index", ".ds.metadata"):
        assert (tmp_path / f"ours{suffix}").read_bytes() == (tmp_path / f"theirs{suffix}").read_bytes()


def test_token_counts_are_spelled_as_datatrove_spells_them():
    import humanize

    for count in [*range(1, 20_000), *range(999_400, 999_600), 9_995_000, 99_950_000, 9_035_582_198, 15 * 10**12]:
        assert _readable_count(count) == humanize.metric(count, unit="T")


def test_the_metadata_names_a_tokenizer_that_transformers_loads(tmp_path):
    from transformers import AutoTokenizer

    corpus = wb.Corpus.from_texts(["The tide is high, and the ferry is late."] * 5)
    tokenizer = wb.train_tokenizer(corpus, vocab_size=400, executor=wb.Serial())
    store = wb.tokenize(corpus, tokenizer, tmp_path / "store", executor=wb.Serial())
    assert not wb.export(store, tmp_path / "all/a", format="datatrove").cautions
    name = (tmp_path / "all/a/train.ds.metadata").read_text().partition("|")[0]
    assert AutoTokenizer.from_pretrained(name).encode("The tide") == list(tokenizer.encode("The tide"))

    (tmp_path / "all/a").rename(tmp_path / "all/moved")
    (caution,) = wb.export(store, tmp_path / "all/moved", format="datatrove").cautions
    assert "overwrite=True" in caution
    assert not wb.export(store, tmp_path / "all/moved", format="datatrove", overwrite=True).cautions

    wb.export(store, tmp_path / "all/b", format="datatrove")
    assert wb.open_tokens(tmp_path / "all/*/train.ds").n_tokens == 2 * store.n_tokens
