import json
import re

import numpy as np
import pytest

import mypkg as wb
from mypkg.core.files import write_json
from mypkg.core.results import claim
from mypkg.runs.logs import METRICS, Logs
from mypkg.runs.run import ABOUT, RUN_KIND, RUN_VERSION
from mypkg.views.run.charts import ChartOptions, spikes_html, split_chart
from mypkg.views.run.history import COLUMNS, History

JUMPS = [30, 99, 100, 163, 290]


@pytest.fixture
def logs(tmp_path):
    with claim(tmp_path / "run", RUN_KIND, RUN_VERSION, {"steps": 400}) as folder:
        write_json(folder / ABOUT, {"batch_size": 2, "layers": ["a"]})
    return Logs(tmp_path / "run")


def add(logs, steps, seed=0):
    for step in steps:
        noise = np.random.default_rng([seed, step]).normal(0, 0.02, 4)
        rows = np.stack([3 + noise[:2] + [2 * (step in JUMPS), 0], [16, 16]], 1)
        record = dict.fromkeys(COLUMNS, 1 + noise[2]) | {"step": step, "loss": rows[:, 0].mean()}
        record |= {f"loss/source/{name}": rows[at, 0] for at, name in enumerate(["web", "a/<b>"][: 1 + step % 2])}
        logs.add_step(record, rows, np.full((1, 3), step))


def assert_agrees(history):
    metrics = history.run.metrics
    spikes = history.run.spikes()
    for column in COLUMNS:
        np.testing.assert_array_equal(history[column], metrics[column])
    for name, (steps, losses) in history.losses_by("source").items():
        assert dict(zip(steps, losses, strict=True)) == metrics[f"loss/source/{name}"].dropna().to_dict()
    assert history.spikes == spikes[spikes["step"] >= history.searched_from].to_dict("records")


def test_following_a_growing_log_gives_what_reading_it_whole_does(logs):
    history = History(wb.open_run(logs.folder))
    done = 0
    for count in (1, 29, 1, 70, 0, 64, 135):
        add(logs, range(done, done + count))
        assert history.refresh() == done
        done += count
        assert len(history) == done
        assert_agrees(history)
    assert {spike["step"] for spike in history.spikes} >= set(JUMPS)
    assert history.gradients(7, 9)[:, 0, 0].tolist() == [7, 8]


def test_the_loss_of_each_source_is_drawn_at_the_steps_that_had_it(logs):
    add(logs, range(20))
    parts = History(wb.open_run(logs.folder)).losses_by("source")
    chart = split_chart("Loss by source", parts, ChartOptions(10, 19, smoothing=0), (500, 200))
    assert [points.count(",") for points in re.findall('points="(.*?)"', chart)] == [5, 10] and "a/&lt;b&gt;" in chart
    many = split_chart("Loss", {f"s{n}": parts["web"] for n in range(99)}, ChartOptions(0, 19), (500, 200))
    assert "the 7 most frequent of 99" in many


def test_a_log_that_was_cut_back_and_has_grown_past_its_old_end_is_read_again(logs):
    add(logs, range(20))
    checkpoint = logs.sync()
    add(logs, range(20, 40))
    history = History(wb.open_run(logs.folder))
    logs.rewind(checkpoint)
    add(logs, range(20, 60), seed=1)
    assert history.refresh() == 0 and len(history) == 60
    assert_agrees(history)


def test_half_a_line_waits_and_a_damaged_line_ends_the_log(logs):
    history = History(wb.open_run(logs.folder), spikes=False)
    line = json.dumps({"step": 0, "loss": 2.5}) + "\n"
    for part, count in [(line[:9], 0), (line[9:], 1), ("\0\0\n" + line, 1)]:
        with (logs.folder / METRICS).open("a") as file:
            file.write(part)
        history.refresh()
        assert history["loss"].tolist() == [2.5] * count


def test_a_long_run_is_searched_from_near_its_end_until_asked_and_says_so(logs, monkeypatch):
    monkeypatch.setattr("mypkg.views.run.history._SEARCH_STEPS", 100)
    add(logs, range(330))
    history = History(wb.open_run(logs.folder))
    assert history.searched_from == 230 and "from step 230 on" in spikes_html(history)
    assert_agrees(history)
    history.search()
    assert history.searched_from == 0 and "from step" not in spikes_html(history)
    assert_agrees(history)
