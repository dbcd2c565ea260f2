import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.model.attention import attention_mask


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 5)), min_size=1, max_size=9), st.booleans(), st.booleans())
def test_the_mask_is_the_one_that_the_batch_defines(columns, with_segments, with_reach):
    segments, ahead = np.array(columns).T[:, None]
    reach = np.arange(len(columns)) + ahead
    batch = wb.Batch(segments, segments, None, segments if with_segments else None, reach if with_reach else None)
    tensors = batch.map(torch.from_numpy)
    mask = attention_mask(tensors.segments, tensors.reach)
    for query, key in np.ndindex(len(columns), len(columns)):
        is_in_reach = key <= (reach[0, query] if with_reach else query)
        is_same_segment = not with_segments or segments[0, query] == segments[0, key]
        assert batch.attention_mask()[0, query, key] == (is_in_reach and is_same_segment)
    if with_segments or with_reach:
        assert np.array_equal(mask[:, 0], batch.attention_mask())
    else:
        assert mask is None
