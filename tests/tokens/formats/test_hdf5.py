"""HDF5 rows that another tool wrote read as the right stream, whatever their padding, chunks and mask."""

import json

import h5py
import numpy as np
import pytest

import mypkg as wb

pytestmark = pytest.mark.filterwarnings("ignore::mypkg.core.errors.WorkbenchWarning")


def write_rows(path, rows, **storage):
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=rows, **storage)


def test_an_hdf5_shape_that_the_file_cannot_hold_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", (2**40, 3, 2048), "i4", chunks=(1, 3, 2048), compression="gzip")
    with pytest.raises(wb.WorkbenchError, match="too small for the shape"):
        wb.open_tokens(tmp_path)


@pytest.mark.parametrize("storage", [{}, {"dtype": ">i8", "chunks": (2, 3, 2), "compression": "gzip", "shuffle": True}])
def test_hdf5_rows_with_padding_anywhere_read_at_every_position(tmp_path, storage):
    rng = np.random.default_rng(0)
    rows = rng.integers(1, 200, (9, 3, 4))
    rows[:, 1] = np.arange(4) < np.array([0, 4, 2, 0, 0, 4, 1, 3, 0])[:, None]
    write_rows(tmp_path / "a.h5", rows, **storage)
    expected = [*rows[:, 0][rows[:, 1] == 1], rows[7, 2, 2]]
    with pytest.warns(wb.WorkbenchWarning, match="22 masked positions"):
        store = wb.open_tokens(tmp_path, tokenizer="bytes")
    for start in range(15):
        for stop in range(start, 16):
            assert store.tokens(start, stop).tolist() == expected[start:stop]


def test_an_inverted_hdf5_mask_is_followed(tmp_path):
    write_rows(tmp_path / "a.h5", [[[1, 2, 9], [0, 0, 1], [2, 3, 9]]])
    (tmp_path / "data_params.json").write_text(json.dumps({"processing": {"inverted_mask": True}}))
    assert wb.open_tokens(tmp_path, tokenizer="bytes").tokens().tolist() == [1, 2, 3]
