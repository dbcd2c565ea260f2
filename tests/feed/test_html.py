import numpy as np

import mypkg as wb
from tests.feed.samples import batches_of, store_of, tokenizer


def test_markup_in_documents_and_names_stays_text():
    store = store_of(["<script>alert(1)</script> $x$ " * 20], tokenizer("bytes"), "<img src=x>")
    batches = batches_of(wb.Mix([store]), seq_len=64, batch_size=2)
    for view in (batches, batches[0], batches.audit(500), batches.data):
        assert "<script" not in view._repr_html_() and "<img src=x" not in view._repr_html_()
    assert "&lt;img src=x&gt;" in batches[0]._repr_html_()


def test_losses_shade_all_rows_on_one_scale():
    batches = wb.Batches(wb.TokenStore.from_ids(np.arange(100)), seq_len=4, batch_size=2)
    page = batches.html(losses=np.array([[2] * 4, [10, 10, 10, np.inf]]))
    assert page.count("220,50,30,0.13") == 4 and "loss 10.0<" in page
