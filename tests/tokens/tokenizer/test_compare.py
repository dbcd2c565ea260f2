"""The comparison table and the filter."""

import sysconfig
from pathlib import Path

import pytest

import mypkg as wb
from mypkg.text.engine.keys import measure_key

ENGLISH = "The committee met on Tuesday and agreed that the new library should open before the summer holidays."
GERMAN = "Der Ausschuss tagte am Dienstag und beschloss, dass die neue Bücherei vor den Sommerferien öffnen soll."


def test_the_table_holds_bytes_per_token_for_each_pair(hub):
    gpt2 = wb.load_tokenizer(hub("openai-community/gpt2"))
    corpora = {"en": wb.Corpus.from_texts([ENGLISH]), "de": wb.Corpus.from_texts([GERMAN])}
    table = wb.compare_tokenizers(["bytes", gpt2], corpora)
    assert list(table.columns) == ["en", "de"] and table.loc["bytes"].tolist() == [1, 1]
    assert table.loc[gpt2.name].tolist() == [len(text.encode()) / len(gpt2.encode(text)) for text in (ENGLISH, GERMAN)]


def test_equal_names_keep_their_own_rows_and_columns():
    assert wb.compare_tokenizers(["bytes", "bytes"], [wb.Corpus.from_texts([text]) for text in "ab"]).shape == (2, 2)


def test_a_tokenizer_that_loses_text_is_called_out(hub):
    with pytest.warns(wb.WorkbenchWarning, match="bert does not give back"):
        wb.compare_tokenizers({"bert": hub("google-bert/bert-base-uncased")}, [ENGLISH])


def test_nothing_to_compare_is_an_error():
    for tokenizers, texts, message in [([], ["a"], "tokenizers is empty"), ("bytes", [""], "no text")]:
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.compare_tokenizers(tokenizers, texts)


def test_gpt2_drops_nearly_all_code_and_german_and_the_report_warns(hub):
    hub("openai-community/gpt2")
    judge = wb.TokensPerChar(0.3)
    code = [path.read_text("utf-8") for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[:60]]
    for texts in (code, [GERMAN] * 30):
        with pytest.warns(wb.WorkbenchWarning) as caught:
            report = wb.Corpus.from_texts(texts).filter(judge).report()
        assert report.kept <= 0.1 * len(texts) and any("Raise max_ratio" in str(w.message) for w in caught)
    report = wb.Corpus.from_texts([ENGLISH, ENGLISH, GERMAN]).filter(judge).report()
    assert report.kept == 2 and not report.warnings


def test_the_limit_is_strict_and_empty_texts_get_a_verdict():
    corpus = wb.Corpus.from_texts(["", " ", "\n\n", "...", "é"]).filter(wb.TokensPerChar(1, tokenizer="bytes"))
    assert [document.text for document in corpus] == ["", " ", "\n\n", "..."]
    assert "tokens per character 2, limit 1" in str(corpus.explain("texts:5"))


def test_measurements_depend_on_the_tokenizer_and_not_on_the_limit():
    other = wb.train_tokenizer([ENGLISH], vocab_size=400)
    low = wb.TokensPerChar(0.3, "bytes")
    high = wb.TokensPerChar(0.5, "bytes")
    trained = wb.TokensPerChar(0.3, other)
    assert low.spec() != high.spec() and measure_key(low) == measure_key(high) != measure_key(trained)
    with pytest.raises(wb.WorkbenchError, match="limit comes first"):
        wb.TokensPerChar(other)
