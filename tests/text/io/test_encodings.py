"""Encodings that are recognised, and those that must be refused."""

import pytest

import mypkg as wb
from tests.text.io.inputs import documents, save, texts


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_text_is_decoded_and_its_encoding_is_recorded(encoding):
    save("d/fr/2020/a.txt", "café naïve\r\n“5 €”".encode(encoding))
    meta = {
        "folder": "fr/2020",
        "folders": ["fr", "2020"],
        "filename": "a.txt",
        "encoding": encoding.removesuffix("-sig"),
    }
    assert documents("d") == [wb.Document("fr/2020/a.txt:1", "café naïve\n“5 €”", meta)]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Все счастливые семьи похожи друг на друга.", "cp1251"),
        ("吾輩は猫である。名前はまだ無い。", "shift_jis"),
        ("天下大势，分久必合，合久必分。", "gbk"),
        ("Zażółć gęślą jaźń, powiedziała.", "cp1250"),
        ("Un café très naïf.", "mac_roman"),
    ],
)
def test_other_encodings_are_not_taken_for_windows_1252(text, encoding):
    name = save("a.txt", text.encode(encoding))
    with pytest.raises(wb.WorkbenchError, match="a.txt: .*encoding="):
        texts(name)
    assert texts(name, encoding=encoding) == [text]
    assert texts(save("a.py", f"# coding: {encoding}\n{text}".encode(encoding)))[0].endswith(text)


def test_damaged_utf8_is_not_turned_into_mojibake():
    with pytest.raises(wb.WorkbenchError, match="not valid UTF-8"):
        texts(save("a.txt", "déjà vu, café".encode() + b" \xe9 more"))


@pytest.mark.parametrize("text", ["Ação não é solução", "Hyvää päivää", "£5, ½ price", "It’s 20°C – “fine”…"])
def test_short_western_text_that_a_statistical_guess_refuses_is_read(text):
    assert texts(save("a.txt", text.encode("cp1252"))) == [text]
