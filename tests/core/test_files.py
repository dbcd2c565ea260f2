import os
import types

import pytest

import mypkg as wb
from mypkg.core import files, results


@pytest.mark.parametrize("refusals", [2, 99])
def test_a_file_that_windows_holds_open_is_waited_for_and_then_named(refusals, monkeypatch, tmp_path):
    def replace(new, path, really=os.replace):
        if len(pauses) >= refusals:
            return really(new, path)
        error = PermissionError(13, "The file is being used by another process")
        error.winerror = 32
        raise error

    path = tmp_path / "status.json"
    pauses = []
    files.write_json(path, {"step": 1})
    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr(files, "time", types.SimpleNamespace(sleep=pauses.append))
    if refusals == 2:
        files.write_json(path, {"step": 2})
    else:
        with pytest.raises(wb.WorkbenchError, match="Close what has it open"):
            files.write_json(path, {"step": 2})
    assert files.read_json(path) == {"step": 2 if refusals == 2 else 1} and os.listdir(tmp_path) == [path.name]


def test_ctrl_c_while_a_replaced_folder_is_removed_stays_a_ctrl_c(monkeypatch, tmp_path):
    def close(descriptor, really=os.close):
        monkeypatch.undo()
        really(descriptor)
        raise KeyboardInterrupt

    path = tmp_path / "store"
    results.sibling(path, "old").mkdir()
    monkeypatch.setattr(os, "close", close)
    with pytest.raises(KeyboardInterrupt), files.writing(path):
        results.remove_old(path)
