"""Puts a report together: its files, and what the terminal shows."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.base.text import short_path
from orchestrator.report import folder, formats, marl_eval
from orchestrator.report.comparison import ReportOptions, compare
from orchestrator.report.runs import find_runs
from orchestrator.report.tables import Table, make_tables

PAGE = "index.html"
_MOST_PRINTED_ROWS = 40


def write_report(paths: Sequence[str], out: Path, options: ReportOptions) -> str:
    """Writes the files into `out`, and returns the text to print."""
    comparison = compare(find_runs(paths), options)
    folder.require_usable(out)

    from orchestrator.report import figures, page  # import matplotlib, which mistakes need not wait for

    exported, notes = marl_eval.export(comparison)
    comparison.notes += notes
    tables, pictures = make_tables(comparison), figures.draw(comparison, options)
    title = f"Report on {', '.join(dict.fromkeys(Path(path).resolve().name for path in paths))}"
    texts = {PAGE: page.render(title, comparison, tables, pictures)}
    for name, table in tables.items():
        texts |= {f"{name}.csv": formats.as_csv(table), f"{name}.tex": formats.as_latex(table)}
    if exported:
        texts["marl-eval.json"] = json.dumps(exported, allow_nan=False)
    files = {name: text.encode() for name, text in texts.items()}
    for picture in pictures:
        files |= {f"{picture.name}.png": picture.png, f"{picture.name}.pdf": picture.pdf}
    folder.save(out, files)

    parts = [page.headline(comparison), *_by_task(tables["scores"])]
    if comparison.aggregate and len(comparison.aggregate.tasks) > 1:
        parts.append(_shortened(tables["iqm"]))
    parts += [_shortened(table) for name, table in tables.items() if name.startswith("family")]
    if "left-out" in tables:
        parts.append(formats.as_text(tables["left-out"]))
    if comparison.notes:
        parts.append("\n".join(f"Note: {formats.printable(note)}" for note in comparison.notes))
    return "\n\n".join([*parts, f"Report: {short_path(out / PAGE)}"])


def _by_task(scores: Table) -> list[str]:
    """The task and the metric become headings, which keeps the lines short."""
    parts: dict[str, Table] = {}
    for task, metric, *row in scores.rows:
        title = f"{task}: final {metric}"
        parts.setdefault(title, Table(scores.name, title, scores.header[2:], [])).rows.append(row)
    return [_shortened(part) for part in parts.values()]


def _shortened(table: Table) -> str:
    text = formats.as_text(replace(table, rows=table.rows[:_MOST_PRINTED_ROWS]))
    more = len(table.rows) - _MOST_PRINTED_ROWS
    return f"{text}\n  and {more} more, in {table.name}.csv" if more > 0 else text
