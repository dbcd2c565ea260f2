import html
import inspect
import re
import subprocess
import sys

import pytest

import mypkg as wb
from mypkg.views.inspect import VIEWS
from tests.feed.samples import texts

KINDS = ["corpus", "tokenizer", "store", "mix", "batches", "schedule", "run", "study"]


@pytest.fixture(scope="module")
def things(tmp_path_factory):
    folder = tmp_path_factory.mktemp("things")
    corpus = wb.Corpus.from_texts(texts(60))
    tokenizer = wb.train_tokenizer(corpus, vocab_size=260, reserve=False, path=folder / "tokenizer")
    store = wb.tokenize(corpus, tokenizer, folder / "store")
    batches = wb.Batches(store, seq_len=16, batch_size=2)
    val = wb.Corpus.from_texts(["held out " * 9])
    variants = {"a": batches, "b": batches.replace(order="random")}
    model = wb.ModelConfig(layers=1, width=8, heads=1)
    study = wb.ablate(variants, folder / "study", steps=2, seeds=2, val=val, model=model, executor=wb.Serial())
    run = wb.train(batches, folder / "run", steps=2, model=model)
    made = corpus, tokenizer, store, wb.Mix({"one": store}), batches, wb.Constant(0.1), run, study
    return folder, dict(zip(KINDS, made, strict=True))


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_has_a_view_with_a_static_form_and_documented_options(things, kind):
    view = wb.inspect(things[1][kind])
    assert type(view).__name__ == f"{kind.title()}View" and view.error is None
    assert view.title in html.unescape(view._repr_html_())
    assert not re.search('<button|role="button"|data-action|Click ', view._repr_html_()), "a page has no kernel"
    assert not re.fullmatch(r"(\w+)\W+\1", view.title, re.I)
    options = {name for name, it in inspect.signature(view.__init__).parameters.items() if it.kind is it.KEYWORD_ONLY}
    line = re.search(rf"^ *{kind}: (.*)$", wb.inspect.__doc__, re.M)
    assert options <= set(re.findall(r"`(\w+)`", line[1] if line else ""))


@pytest.mark.parametrize("kind", ["tokenizer", "store", "run", "study"])
def test_a_folder_that_we_wrote_opens_by_its_path(things, kind):
    for path in (things[0] / kind, str(things[0] / kind)):
        assert type(wb.inspect(path)).__name__ == f"{kind.title()}View"


def test_anything_else_is_refused_with_the_remedy(things, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "a"}')
    for path in (tmp_path, tmp_path / "a.jsonl", "gpt2", "a long text " * 999, "nul\0"):
        with pytest.raises(wb.WorkbenchError, match="wb.read"):
            wb.inspect(path)
    for thing in (None, wb.MLM(), wb.Batches, things[1]["batches"][0]):
        with pytest.raises(wb.WorkbenchError, match="has no view"):
            wb.inspect(thing)
    with pytest.raises(wb.WorkbenchError, match="no option 'steps'. Its options are step, row"):
        wb.inspect(things[1]["batches"], steps=3)


def test_the_views_of_data_load_no_torch():
    views = ", ".join(VIEWS[kind].partition(":")[0] for kind in KINDS[:6])
    code = f"import sys, mypkg.views.inspect, {views}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
