"""On a disk that is really full or read-only, a job ends in our error, harms nothing, and can be run again."""

import json

from tests.faults.mounts import run_with_mounts


def test_a_full_or_read_only_disk_is_named_and_loses_nothing(tmp_path):
    run_with_mounts("tests.faults.disks", tmp_path)
    trials = json.loads((tmp_path / "trials.json").read_text())
    assert len(trials) == 8 * 8
    for trial in trials:
        cause = "Read-only file system" if trial["share"] == "read-only" else "No space left on device"
        assert str(trial["error"]).startswith("ours: Cannot write") and cause in trial["error"], trial
        assert trial["old_is_whole"] and trial["again"] is None and trial["ends_equal"], trial
