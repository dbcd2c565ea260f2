"""A mix as one stream has exactly each source's budget, in whole documents but for the last."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.feed.export.stream import MixStream


@pytest.mark.filterwarnings("ignore::mypkg.core.errors.WorkbenchWarning")
@given(
    st.lists(st.lists(st.integers(1, 12), min_size=1, max_size=8), min_size=1, max_size=3),
    st.lists(st.integers(1, 90), min_size=3, max_size=3),
    st.integers(1, 60),
)
def test_a_mix_gives_each_source_its_budget_in_order(lengths, budgets, block):
    tagged = [np.split(np.arange(sum(n)) + 1000 * i, np.cumsum(n)[:-1]) for i, n in enumerate(lengths)]
    stores = {str(i): wb.TokenStore.from_ids(documents) for i, documents in enumerate(tagged)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mypkg.feed.export.stream._BLOCK_TOKENS", block)
        stream = MixStream(wb.Mix(stores, tokens=budgets[: len(stores)]))
        ids, ends = (np.concatenate(list(read(0, stream.n_tokens))) for read in (stream.blocks, stream.ends))
        half = stream.n_tokens // 2
        assert np.concatenate(list(stream.blocks(half, stream.n_tokens))).tolist() == ids[half:].tolist()
    for i, store in enumerate(stores.values()):
        assert ids[ids // 1000 == i].tolist() == np.resize(store.tokens(), budgets[i]).tolist()
    originals = [document.tolist() for documents in tagged for document in documents]
    written = [document.tolist() for document in np.split(ids, ends[:-1])]
    assert all(any(original[: len(ids)] == ids != [] for original in originals) for ids in written)
    assert sum(ids not in originals for ids in written) <= len(stores)
