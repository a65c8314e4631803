import numpy as np
import pytest

from orchestrator.report import figures
from orchestrator.report.comparison import ReportOptions, compare
from orchestrator.report.runs import find_runs


@pytest.fixture
def draw(monkeypatch):
    monkeypatch.setattr(figures, "finish", lambda name, figure: (name, figure))
    return lambda **given: dict(
        figures.draw(compare(find_runs(["runs"]), ReportOptions()), ReportOptions(**given))
    )


def test_curves_show_the_finished_seeds_smoothed_by_step_and_by_time(make_run, draw):
    make_run("runs/0", [0, 2, 4])
    make_run("runs/1", [2, 4, 6, 99], 1)
    make_run("runs/2", [-99, -99], 2, status="failed")
    drawn = draw(smooth=2, size=(4, 3))
    np.testing.assert_equal(drawn["curves"].axes[0].lines[0].get_data(), [[0, 10, 20], [1, 2, 4]])
    np.testing.assert_equal(drawn["wall-time"].axes[0].lines[0].get_xdata(), [1, 2, 3])
    assert [text.get_text() for text in drawn["curves"].legends[0].texts] == ["a, n=2"]
    assert drawn["curves"].get_figwidth() == 4


def test_of_many_groups_the_best_are_named(make_run, draw):
    for number in range(14):
        make_run(f"runs/{number}", [0, number], algo__lr=number)
    names = [text.get_text() for text in draw()["curves"].legends[0].texts]
    assert names == [*(f"a lr={number}, n=1" for number in range(4, 14)), "4 more"]


def test_a_run_that_has_not_finished_is_dotted(make_run, draw):
    make_run("runs/0", [0, 2], status="interrupted")
    drawn = draw()
    assert list(drawn) == ["curves", "wall-time"]
    assert drawn["curves"].axes[0].lines[0].get_linestyle() == ":"
