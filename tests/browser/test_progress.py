import pytest

from tools.lab import CellError

SETUP = """
import os
from mypkg.core import progress

def half_read(label):
    with progress.progress_bar(label, total=10) as bar:
        bar.update(3)
        bar.refresh()
        yield

del os.environ["WORKBENCH_PROGRESS"]
bar_delay, progress._DELAY_SECONDS = progress._DELAY_SECONDS, 0
"""
OUTPUTS = "jupyterapp.shell.currentWidget.content.widgets.at(-1).model.outputs.toJSON()"


@pytest.fixture
def bars(lab):
    """The notebook, with progress bars that show at once."""
    lab.run(SETUP)
    yield lab
    lab.run("os.environ['WORKBENCH_PROGRESS'] = '0'; progress._DELAY_SECONDS = bar_delay")


def saved_bars(lab):
    """What a saved notebook would hold of the last cell's bars."""
    return [output["data"] for output in lab.page.evaluate(OUTPUTS) if output["output_type"] == "display_data"]


def test_bars_leave_nothing_in_the_notebook_even_after_an_interrupt(bars):
    bars.run("wb.tokenize(wb.Corpus.from_texts(['a', 'a']).dedup(wb.Exact()), 'bytes', 'bars', executor=wb.Serial());")
    left = saved_bars(bars)
    assert left and all(data == {"text/html": "", "text/plain": ""} for data in left)

    with pytest.raises(CellError, match="KeyboardInterrupt"):
        bars.run("reading = half_read('Reading'); next(reading); raise KeyboardInterrupt")
    assert saved_bars(bars) == [{"text/html": "", "text/plain": ""}]
