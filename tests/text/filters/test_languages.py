"""Words and sentences in scripts that mark them otherwise than English does."""

import pickle

import pytest

import mypkg as wb
from mypkg.text.documents import TextsSource
from mypkg.text.filters import heuristics

THAI_LINES = [
    "ตอนเช้าท่าเรือเงียบสงบมากจนได้ยินเสียงคลื่น เรือประมงหลายลำจอดรอน้ำขึ้นอยู่ริมฝั่ง",
    "เด็กหลายคนวิ่งไล่นกนางนวลไปตามสันเขื่อน แม่ค้าเริ่มจัดแผงขายของกันอย่างขะมักเขม้น",
    "ช่วงบ่ายลมทะเลพัดแรงขึ้นเรื่อยมาจากทิศใต้ ชาวประมงจึงเก็บเครื่องมือแล้วพากันกลับบ้าน",
]
THAI_MENU = "หน้าแรก\nข่าวประชาสัมพันธ์\nสินค้าและบริการ\nเกี่ยวกับเรา\nติดต่อเรา"
AMHARIC = "ጀልባዎቹ ጠዋት ወደቡ ላይ ቆመው ማዕበሉን ይጠብቃሉ። ልጆቹ በባሕሩ ዳርቻ ይጫወታሉ።"
TEXTS = [
    "清晨的港口十分安静，渔船停在岸边等待涨潮。",
    "朝の港はとても静かで、ボートが潮を待っています。",
    THAI_LINES[0],
    AMHARIC.replace(" ", "፡"),
    "ང་ཚོས་བོད་སྐད་ཡིག་སློབ་སྦྱོང་བྱེད།",
]


def measure(stage, text):
    return dict(zip(stage.measures, stage.measure(block_of([text]))[0], strict=True))


def block_of(texts):
    [part] = TextsSource(texts).parts()
    return part.load()


@pytest.mark.parametrize("text", TEXTS)
def test_all_filters_count_the_same_words(text):
    words = measure(wb.GopherQuality(), text)["words"]
    assert words >= 7
    assert measure(wb.Length(unit="words"), text)["words"] == words
    assert words / 2 < measure(wb.UniqueWords(), text)["unique words"] <= words


def test_spaced_text_is_still_cut_at_spaces_also_beside_chinese():
    text = "Well-known – l'été, «привет» 🙂 안녕하세요 4GB."
    assert measure(wb.Length(unit="words"), text)["words"] == len(text.split())
    assert measure(wb.Length(unit="words"), f"{text} 你好。")["words"] == len(text.split()) + 2


@pytest.mark.parametrize("stage", [wb.GopherQuality(), wb.GopherRepetition(), wb.C4Quality(), wb.FineWebQuality()])
def test_amharic_measures_the_same_with_its_own_word_marks(stage):
    assert measure(stage, AMHARIC.replace(" ", "፡")) == measure(stage, AMHARIC)
    assert measure(stage, AMHARIC.replace("። ", "፡፡")) == measure(stage, AMHARIC)


def test_thai_prose_is_kept_and_a_thai_menu_is_not():
    prose = "\n".join(THAI_LINES)
    for stage in (wb.C4Quality(), wb.FineWebQuality()):
        assert stage.why(prose) is None
        assert stage.why(THAI_MENU) is not None
    assert measure(wb.C4Quality(), prose)["sentences after cleaning"] == 6
    assert wb.C4Quality().clean(f"{THAI_MENU}\n{prose}") == prose


def test_filters_in_a_row_split_each_text_once_and_a_changed_text_again(monkeypatch):
    lengths = []
    split = heuristics.token_spans
    monkeypatch.setattr(
        heuristics, "token_spans", lambda chars, kinds: lengths.append(len(chars)) or split(chars, kinds)
    )
    prose = "\n".join(THAI_LINES)
    corpus = wb.Corpus.from_texts([f"{THAI_MENU}\n{prose}", " "]).filter(
        wb.GopherRepetition(),
        wb.GopherQuality(min_words=None, min_stop_words=None),
        wb.C4Quality(),
        wb.FineWebQuality(),
    )
    assert [document.text for document in corpus] == [prose]
    assert lengths == [len(THAI_MENU) + 1 + len(prose), 1, len(prose)]


def test_a_block_is_sent_without_its_memo():
    block = block_of(TEXTS)
    wb.GopherQuality().measure(block)
    assert block.memo
    assert pickle.loads(pickle.dumps(block)).memo == {}
