"""The figures that compare groups."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from orchestrator.contracts.spec import Array
from orchestrator.report import statistics
from orchestrator.report.canvas import COLOURS, GREY, MARKERS, Picture, add_legend, finish, grid, plain, style
from orchestrator.report.comparison import Aggregate, Comparison, Panel, ReportOptions, RunGroup, natural
from orchestrator.report.family_figure import family_figure
from orchestrator.report.search_figure import search_figure
from orchestrator.report.statistics import Band, Estimate

MOST_PANELS, MOST_ROWS, MOST_TRIALS, MOST_POINTS = 12, 32, 4, 500
_ROW_INCHES = 0.2


def draw(comparison: Comparison, options: ReportOptions) -> list[Picture]:
    with style():
        return [finish(name, figure) for name, figure in _Painter(comparison, options).figures()]


class _Painter:
    def __init__(self, comparison: Comparison, options: ReportOptions) -> None:
        self._comparison, self._size, self._smooth = comparison, options.size, options.smooth
        self._slots = {label: slot for slot, label in enumerate(_highlighted(comparison))}

    def figures(self) -> Iterator[tuple[str, Figure]]:
        panels = [p for p in self._comparison.panels if any(self._curves_of(g, "step") for g in p.groups)]
        for start in range(0, len(panels), MOST_PANELS):
            page, suffix = (
                panels[start : start + MOST_PANELS],
                f"-{start // MOST_PANELS + 1}" if start else "",
            )
            yield f"curves{suffix}", self._curves(page, "step")
            yield f"wall-time{suffix}", self._curves(page, "time")
            if scored := [panel for panel in page if any(group.counted for group in panel.groups)]:
                yield f"scores{suffix}", self._scores(scored)
        if aggregate := self._comparison.aggregate:
            yield "iqm", self._means(aggregate)
            if aggregate.improvements:
                yield "improvement", self._improvements(aggregate)
            yield "profiles", self._profiles(aggregate)
        for number, search in enumerate(self._comparison.searches, 1):
            if any(trial.score is not None for trial in search.manifest.trials):
                yield f"search-{number}", search_figure(search, self._size)
        for number, family in enumerate(self._comparison.families, 1):
            yield f"family-{number}", family_figure(family.manifest)

    def _colour(self, label: str, otherwise: str = GREY) -> str:
        return COLOURS[self._slots[label]] if label in self._slots else otherwise

    def _curves_of(self, group: RunGroup, over: str) -> list[tuple[Array, Array]]:
        runs = group.counted or [run for run in group.runs if group.metric in run.columns]
        series = [run.series(group.metric, over) for run in runs]
        return [(x, statistics.smoothed(y, self._smooth)) for x, y in series]

    def _curves(self, panels: Sequence[Panel], over: str) -> Figure:
        figure, plots = grid(len(panels), self._size)
        seeds: dict[str, set[int]] = defaultdict(set)
        unfinished = False
        for axes, panel in zip(plots, panels, strict=True):
            values = []
            for group in panel.groups:
                if not (curves := self._curves_of(group, over)):
                    continue
                values += [y for _, y in curves]
                band = statistics.mean_curve(curves)
                unfinished |= not group.counted
                if group.counted and len(band.x):
                    self._band(axes, group.label, band)
                else:  # there is no stretch to average over, or no finished run
                    colour, dashes = self._colour(group.label), "-" if group.counted else ":"
                    for x, y in curves:
                        axes.plot(x, y, dashes, color=colour, lw=0.9, marker=".", markevery=[-1], zorder=1.5)
                seeds[group.label].add(len(group.counted))
            # An interval from two or three seeds can be so wide that it would flatten the curves.
            low, high = min(y.min() for y in values), max(y.max() for y in values)
            if high > low:
                axes.set_ylim(low - 0.06 * (high - low), high + 0.06 * (high - low))
            axes.set_xlim(left=0)
            axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
            if over == "step":
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=over == "step"))
            smoothing = f" (mean of {self._smooth})" if self._smooth > 1 else ""
            axes.set_title(plain(panel.task, self._size[0] - 1))
            axes.set_xlabel("environment steps" if over == "step" else "wall time (s)")
            axes.set_ylabel(plain(panel.metric_label + smoothing, self._size[1] - 0.5))
        entries = self._legend({label: _seed_count(counts) for label, counts in seeds.items()})
        add_legend(figure, entries + [(Line2D([], [], color="0.4", ls=":"), "not finished")] * unfinished)
        return figure

    def _band(self, axes: Axes, label: str, band: Band, stairs: bool = False) -> None:
        shown = np.unique(np.linspace(0, len(band.x) - 1, MOST_POINTS).round().astype(int))
        x, mean, low, high = (values[shown] for values in band)
        if (slot := self._slots.get(label)) is None:
            axes.plot(x, mean, color=GREY, lw=0.7, zorder=1.5, marker="." if len(x) == 1 else None)
            return
        (line,) = axes.plot(x, mean, color=COLOURS[slot], lw=1.4, marker=MARKERS[slot], ms=3.5)
        line.set_markevery(slice(slot % max(1, len(x) // 6), None, max(1, len(x) // 6)))
        line.set_zorder(3 - slot / len(COLOURS))
        line.set_drawstyle("steps-post" if stairs else "default")
        axes.fill_between(
            x, low, high, color=COLOURS[slot], alpha=0.14, lw=0, step="post" if stairs else None
        )

    def _legend(self, remarks: dict[str, str]) -> list[tuple[Artist, str]]:
        entries: list[tuple[Artist, str]] = [
            (Line2D([], [], color=COLOURS[slot], marker=MARKERS[slot], ms=3.5), label + remarks[label])
            for label, slot in self._slots.items()
            if label in remarks
        ]
        if others := len(remarks) - len(entries):
            entries.append((Line2D([], [], color=GREY, lw=0.7), f"{others} more"))
        return entries

    def _scores(self, panels: Sequence[Panel]) -> Figure:
        scored = [[group for group in panel.groups if group.counted] for panel in panels]
        names = [[f"{g.label}{_seed_count({len(g.counted)})}" for g in groups] for groups in scored]
        figure, plots = self._row_grid(names)
        for axes, panel, groups, labels in zip(plots, panels, scored, names, strict=True):
            estimates = [(group.label, statistics.mean(group.scores)) for group in groups]
            self._rows(axes, labels, estimates, panel.task, f"final {panel.metric_label}")
            dots = [(score, row) for row, group in enumerate(groups[:MOST_ROWS]) for score in group.scores]
            axes.plot(*np.array(dots).T, "|", color="0.15", ms=7, mew=0.7)
        return figure

    def _means(self, aggregate: Aggregate) -> Figure:
        figure, (axes,) = self._row_grid([list(aggregate.means)])
        estimates = list(aggregate.means.items())
        self._rows(axes, list(aggregate.means), estimates, _scope(aggregate), f"IQM of {aggregate.unit}")
        return figure

    def _improvements(self, aggregate: Aggregate) -> Figure:
        first, *others = dict.fromkeys(x for x, _ in aggregate.improvements)
        labels = [f"{x}\nvs {y}" if others else y for x, y in aggregate.improvements]
        figure, (axes,) = self._row_grid([labels])
        estimates = [(x if others else y, estimate) for (x, y), estimate in aggregate.improvements.items()]
        question = "P(the first beats the second)" if others else f"P({first} beats it)"
        self._rows(axes, labels, estimates, _scope(aggregate), question)
        axes.axvline(0.5, color="0.4", lw=0.8, ls="--", zorder=1)
        axes.set_xlim(-0.03, 1.03)
        return figure

    def _profiles(self, aggregate: Aggregate) -> Figure:
        figure, (axes,) = grid(1, self._size)
        pooled = np.concatenate([task for tasks in aggregate.scores.values() for task in tasks])
        margin, sign = 0.03 * (np.ptp(pooled) or 1), aggregate.sign
        thresholds = np.linspace(pooled.min() - margin, pooled.max() + margin, 150)
        shown = [label for label in aggregate.scores if label in self._slots]
        for label in shown:
            band = statistics.performance_profile(
                [sign * t for t in aggregate.scores[label]], sign * thresholds
            )
            self._band(axes, label, band._replace(x=thresholds), stairs=True)
        best = f", best {len(shown)} of {len(aggregate.scores)}" if len(shown) < len(aggregate.scores) else ""
        axes.set_title(plain(_scope(aggregate) + best, self._size[0] - 1))
        axes.set_xlabel(plain(f"threshold on {aggregate.unit}", self._size[0] - 1))
        axes.set_ylabel(f"share of runs {'above' if sign > 0 else 'below'} it")
        add_legend(figure, self._legend(dict.fromkeys(shown, "")))
        return figure

    def _row_label(self, label: str) -> str:
        return "\n".join(plain(line, 0.5 * self._size[0]) for line in label.split("\n"))

    def _row_grid(self, labels: Sequence[Sequence[str]]) -> tuple[Figure, list[Axes]]:
        """As tall as the rows need."""
        lines = max(self._row_label(label).count("\n") + 1 for each in labels for label in each[:MOST_ROWS])
        rows = min(max(map(len, labels)), MOST_ROWS)
        return grid(len(labels), (self._size[0], 1 + rows * (_ROW_INCHES + 0.14 * (lines - 1))))

    def _rows(
        self, axes: Axes, labels: Sequence[str], rows: Sequence[tuple[str, Estimate]], title: str, unit: str
    ) -> None:
        shown = rows[:MOST_ROWS]
        colours = [self._colour(label, "0.5") for label, _ in shown]
        values, lows, highs = np.array([estimate for _, estimate in shown]).T
        axes.hlines(range(len(shown)), lows, highs, colors=colours, lw=5, alpha=0.35)
        axes.scatter(values, range(len(shown)), c=colours, s=22, zorder=3)
        axes.set_yticks(range(len(shown)), [self._row_label(label) for label in labels[:MOST_ROWS]])
        axes.set_ylim(len(shown) - 0.4, -0.6)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="y", visible=False)
        cut = f" (first {len(shown)} of {len(rows)})" if len(shown) < len(rows) else ""
        axes.set_title(plain(title + cut, 0.5 * self._size[0]))
        axes.set_xlabel(plain(unit, 0.5 * self._size[0]))


def _highlighted(comparison: Comparison) -> list[str]:
    """The groups that get a colour: all of them if there are enough colours, and else the best."""
    places, trials = defaultdict(list), set()
    for panel in comparison.panels:
        for place, group in enumerate(panel.groups):
            places[group.label].append(place / len(panel.groups))
            if group.is_trial:
                trials.add(group.label)
    ranking = sorted(places, key=lambda label: float(np.mean(places[label])))
    ranking = list(dict.fromkeys([*(comparison.aggregate.means if comparison.aggregate else ()), *ranking]))
    main = sorted([label for label in ranking if label not in trials][: len(COLOURS)], key=natural)
    return [*main, *[label for label in ranking if label in trials][:MOST_TRIALS]][: len(COLOURS)]


def _seed_count(counts: set[int]) -> str:
    return f", n={min(counts)}" + (f" to {max(counts)}" if len(counts) > 1 else "")


def _scope(aggregate: Aggregate) -> str:
    return aggregate.tasks[0] if len(aggregate.tasks) == 1 else f"{len(aggregate.tasks)} tasks"
