import pickle

import pytest
from py3langid.langid import MODEL_FILE, LanguageIdentifier

import mypkg as wb

TEXTS = {
    "en": "The river rose through the night, and by morning the lower fields had become a lake.",
    "de": "Der Fluss stieg die ganze Nacht, und am Morgen waren die unteren Felder ein See.",
    "fr": "La rivière a monté toute la nuit et, le matin, les champs étaient devenus un lac.",
    "ru": "Река поднималась всю ночь, и к утру нижние поля превратились в озеро.",
    "zh": "河水整夜上涨，到了早晨，低处的田地已经变成了一片湖。",
    "ja": "川は一晩中増水し、朝には低い畑が湖になっていました。",
    "ar": "ارتفع النهر طوال الليل، وفي الصباح تحولت الحقول المنخفضة إلى بحيرة.",
}


@pytest.mark.parametrize("code", TEXTS)
def test_only_the_named_language_is_kept(code):
    language = wb.Language(code)
    assert [other for other, text in TEXTS.items() if language.why(text) is None] == [code]


def test_several_languages_can_be_named_either_way():
    language = wb.Language("fr", "de")
    assert language == wb.Language(["de", "fr"])
    assert [code for code, text in TEXTS.items() if language.why(text) is None] == ["de", "fr"]


def test_probabilities_are_those_of_the_library():
    library = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    ours = wb.Language(sample_chars=None)
    for text in [*TEXTS.values(), TEXTS["de"].upper(), "".join(TEXTS.values()) * 9, "", "Hi", "e\u0301te\u0301 \ud800"]:
        assert ours.guess(text) == pytest.approx(dict(library.rank(text)), abs=1e-3)


def test_the_tables_are_shared_by_all_stages_and_are_no_part_of_one():
    language = wb.Language("en")
    assert language.loaded is wb.Language("de").loaded is pickle.loads(pickle.dumps(language)).loaded
    before = language.spec()
    language.why(TEXTS["en"])
    assert language.spec() == before
    assert language.settings().keys() == {"languages", "min_probability", "sample_chars", "model"}


def test_a_long_foreign_preamble_does_not_decide():
    assert wb.Language("de").why(TEXTS["en"] * 30 + TEXTS["de"] * 300) is None


@pytest.mark.parametrize("languages", ["english", "en-US", "EN", [], None, 3])
def test_an_unknown_language_is_refused(languages):
    with pytest.raises(wb.WorkbenchError, match="language"):
        wb.Language(languages)


def test_wrong_labels_in_the_handbook_are_found(shared_data):
    pages = list(wb.read(shared_data / "corpora" / "handbook.jsonl.zst"))

    def share(label, code):
        language = wb.Language(code)
        is_kept = [language(page) for page in pages if page.meta["lang"] == label]
        return sum(is_kept) / len(is_kept)

    assert share("en", "en") == 1
    assert share("da", "en") > 0.95  # these pages are untranslated
    for code in ("de", "zh", "ar"):
        assert share(code, code) > 0.4 and share(code, code) + share(code, "en") > 0.9
