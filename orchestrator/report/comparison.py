"""Decides which runs count and by what metric, and works out the numbers of a report."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

import numpy as np

from orchestrator.base.errors import UserError, suggest
from orchestrator.contracts.spec import Array
from orchestrator.report import grouping, statistics
from orchestrator.report.runs import Run, Sweep
from orchestrator.report.statistics import Estimate

MOST_FOR_ALL_PAIRS = 5


@dataclass(frozen=True)
class ReportOptions:
    metric: str | None = None
    mode: str | None = None
    filters: Sequence[str] = ()
    group_by: Sequence[str] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    smooth: int = 1
    size: tuple[float, float] = (5.0, 3.2)


@dataclass
class RunGroup:
    """The seeds of one setting on one task."""

    label: str
    metric: str
    runs: list[Run]

    @cached_property
    def counted(self) -> list[Run]:
        return [run for run in self.runs if run.status == "finished" and self.metric in run.columns]

    @cached_property
    def scores(self) -> Array:
        return np.array([run.last(self.metric) for run in self.counted], float)

    @property
    def is_trial(self) -> bool:
        return grouping.is_trial(self.runs[0])


@dataclass
class Panel:
    """One metric on one task. Its groups go from the best to the worst, with a search's trials last."""

    task: str
    metric: str
    metric_label: str
    sign: int
    """1 if more is better, -1 if less is, and 0 for one of several opposing teams."""
    groups: list[RunGroup]


@dataclass
class Aggregate:
    tasks: list[str]
    unit: str
    sign: int
    scores: dict[str, list[Array]]
    """By group, from the best to the worst."""
    means: dict[str, Estimate]
    improvements: dict[tuple[str, str], Estimate]


@dataclass
class Comparison:
    runs: list[Run]
    panels: list[Panel]
    aggregate: Aggregate | None
    searches: list[Sweep]
    left_out: list[tuple[Run, str, str]]
    """Each with its state and the reason. Pruned runs are no problem, and are not among them."""
    notes: list[str]

    @property
    def families(self) -> list[Sweep]:
        return list({run.family.path: run.family for run in self.runs if run.family}.values())


def compare(runs: Sequence[Run], options: ReportOptions) -> Comparison:
    runs = grouping.filtered(runs, options.filters)
    readable = [run for run in runs if run.status != "damaged"]
    if not readable:
        raise UserError("\n".join(["No run can be read:", *(f"  {r.name}: {r.error}" for r in runs[:10])]))
    logged = {name for run in readable for name in run.columns} - {"step"}
    if options.metric and options.metric not in logged:
        raise UserError(f"No run has the metric {options.metric}. {suggest(options.metric, logged)}")
    group_by = [grouping.known_key(key, readable, "--group-by") for key in options.group_by]
    names = grouping.assign(readable, group_by)
    names = _relabelled(names, options.labels, logged)

    unfinished = [run for run in runs if run.status not in ("finished", "pruned")]
    left_out = [(run, run.status, run.error or _progress(run)) for run in unfinished]
    repeats = _repeats(readable, names)
    left_out += [(run, "repeat", f"same settings and seed as {kept.name}") for run, kept in repeats.items()]
    panels = []
    tasks = grouping.split((run for run in readable if run not in repeats), lambda run: names[run][0])
    for task in sorted(tasks, key=natural):
        members = grouping.split(tasks[task], lambda run: names[run][1])
        for metric, sign in _metrics(tasks[task], options).items():
            groups = [RunGroup(label, metric, members[label]) for label in sorted(members, key=natural)]
            groups.sort(key=lambda group: -sign * group.scores.mean() if group.counted else np.inf)
            groups.sort(key=lambda group: group.is_trial)
            panels.append(Panel(task, metric, options.labels.get(metric, metric), sign, groups))
            lacking = [run for run in tasks[task] if run.status == "finished" and metric not in run.columns]
            left_out += [(run, "finished", f"logged no {metric}") for run in lacking]
    notes = _caveats(panels, bool(group_by))
    if damaged := [run for run in readable if run.damage]:
        others = f" So do {len(damaged) - 1} more; `status` names them." * (len(damaged) > 1)
        notes.append(f"{damaged[0].name} is damaged, yet counts: {damaged[0].damage}.{others}")
    searches = list({run.search.path: run.search for run in readable if run.search}.values())
    return Comparison(list(runs), panels, _aggregate(panels, notes), searches, left_out, notes)


def natural(text: str) -> list[str | float]:
    """A sort key that puts `trial 2` before `trial 10`."""
    return [float(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+(?:\.\d+)?)", text))]


def _progress(run: Run) -> str:
    step = run.last("step")
    return "nothing logged yet" if step is None else f"at step {step:,.0f}"


def _relabelled(
    names: dict[Run, tuple[str, str]], labels: Mapping[str, str], metrics: set[str]
) -> dict[Run, tuple[str, str]]:
    known = {name for pair in names.values() for name in pair}
    for old in labels:
        if old not in known | metrics:
            raise UserError(f"--label: there is no group, task or metric {old!r}. {suggest(old, known)}")
    renamed = {
        run: (labels.get(task, task), labels.get(group, group)) for run, (task, group) in names.items()
    }
    tasks_merge = len({task for task, _ in renamed.values()}) < len({task for task, _ in names.values()})
    if tasks_merge or len(set(renamed.values())) < len(set(names.values())):
        raise UserError("--label gives two groups or tasks the same name. To pool runs, use --group-by.")
    return renamed


def _repeats(runs: Sequence[Run], names: Mapping[Run, tuple[str, str]]) -> dict[Run, Run]:
    """A seed that was run again is no new sample. Maps each older run to the newest."""
    finished = [run for run in runs if run.status == "finished"]
    finished.sort(key=lambda run: str(run.record.get("started")))
    alike = grouping.split(
        finished, lambda run: (names[run], grouping.setting(run, "seed"), grouping.what_it_learns(run))
    )
    return {run: same[-1] for same in alike.values() for run in same[:-1]}


def _metrics(runs: Sequence[Run], options: ReportOptions) -> dict[str, int]:
    """The metrics to show for a task, each with its sign."""
    modes: dict[str, str] = {}
    for run in runs:
        if run.search and run.search.manifest.metric:
            modes[run.search.manifest.metric] = run.search.manifest.mode
        elif declared := run.settings.get("eval.metric"):
            modes.setdefault(str(declared), str(run.settings.get("eval.mode")))
    metric = options.metric or (next(iter(modes)) if len(modes) == 1 else None)
    if metric is None:
        evaluated = any("eval/return" in run.columns for run in runs)
        metric = "train/return" if not evaluated and any(run.columns for run in runs) else "eval/return"
        teams = dict.fromkeys(team for run in runs for team in run.teams)
        if len(teams) > 1:  # one side's gain is the other's loss, so their mean says little
            return {f"{metric}/{team}": 0 for team in teams}
        if all(run.settings.get("eval.mode") == "min" for run in runs):
            modes.setdefault(metric, "min")
    return {metric: -1 if (options.mode or modes.get(metric)) == "min" else 1}


def _caveats(panels: Sequence[Panel], regrouped: bool) -> list[str]:
    groups = [group for panel in panels for group in panel.groups]
    notes = []
    if any(len(group.counted) == 1 for group in groups):
        notes.append("A group with one seed has no interval. Run more seeds before you draw conclusions.")
    if any(group.is_trial for group in groups):
        notes.append(
            "A search picks its winner on the trials' seeds, which flatters it, so trials are left out of "
            "the aggregate statistics. Quote the winner's fresh seeds."
        )
    if any(run.family for group in groups for run in group.runs):
        notes.append(
            "A workflow's games count as the seeds of one group, but those with parents in common are not "
            "independent. To compare methods, run the workflow with several seeds and compete its winners."
        )
    for panel in panels:
        if not panel.sign:
            notes.append(
                f"Teams oppose each other in {panel.task}: each team's return is shown, against its own "
                "run's opponents, and groups are not ranked. To rank them, choose a --metric."
            )
    pooled = {key: None for group in groups if regrouped for key in grouping.differing(group.counted)}
    if pooled:
        notes.append(f"Some groups pool runs that differ in {', '.join(pooled)}; each run counts as a seed.")
    return list(dict.fromkeys(notes))


def _aggregate(panels: Sequence[Panel], notes: list[str]) -> Aggregate | None:
    ranked = [
        (panel, groups)
        for panel in panels
        if panel.sign and (groups := {g.label: g for g in panel.groups if g.counted and not g.is_trial})
    ]
    labels = dict.fromkeys(label for _, groups in ranked for label in groups)
    shared = [label for label in labels if all(label in groups for _, groups in ranked)]
    if partial := [label for label in labels if label not in shared]:
        notes.append(
            f"The aggregate statistics leave out groups that lack some task: {', '.join(partial)}. "
            "--filter narrows the tasks."
        )
    if not shared:
        return None
    scores: dict[str, list[Array]] = {label: [] for label in shared}
    for panel, groups in ranked:
        seen = np.concatenate([run.series(panel.metric)[1] for n in shared for run in groups[n].counted])
        worst = seen.min() if panel.sign > 0 else seen.max()
        for label in shared:
            raw = groups[label].scores
            scores[label].append(abs(raw - worst) / (np.ptp(seen) or 1) if len(ranked) > 1 else raw)
    if any(len(set(map(len, tasks))) > 1 for tasks in scores.values()):
        notes.append("Seed counts differ between tasks, and the interquartile mean weighs every run alike.")
    unit, sign = (
        ("normalised score", 1) if len(ranked) > 1 else (ranked[0][0].metric_label, ranked[0][0].sign)
    )
    means = {label: statistics.interquartile_mean(scores[label]) for label in shared}
    shared.sort(key=lambda label: -sign * means[label].value)
    signed = {label: [sign * task for task in scores[label]] for label in shared}
    pairs = [p for p in combinations(shared, 2) if len(shared) <= MOST_FOR_ALL_PAIRS or p[0] == shared[0]]
    return Aggregate(
        [panel.task for panel, _ in ranked],
        unit,
        sign,
        {label: scores[label] for label in shared},
        {label: means[label] for label in shared},
        {(x, y): statistics.probability_of_improvement(signed[x], signed[y]) for x, y in pairs},
    )
