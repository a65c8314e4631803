"""`orchestrator status DIR`"""

import json
from dataclasses import asdict
from pathlib import Path

from orchestrator.base.errors import UserError
from orchestrator.base.file_names import RECORD
from orchestrator.base.text import command
from orchestrator.cli.verbs import Parser, show
from orchestrator.store.locks import is_locked
from orchestrator.store.manifest import Manifest
from orchestrator.store.run_dir import RunDir
from orchestrator.sweeps.table import DEFAULT_METRIC, failure_lines, row_of, sweep_rows, table_text


def main(arguments: list[str], started: float) -> None:
    parser = Parser("status")
    parser.add_argument("dir", metavar="DIR", help="a sweep, a run, or a folder of runs")
    parser.add_argument("--json", action="store_true", help="print a list with an object for each run")
    given = parser.read(arguments)
    folder, metric, notes = Path(given.dir).expanduser().absolute(), None, []
    if Manifest.exists(folder):
        manifest = Manifest.load(folder)
        rows, metric = sweep_rows(folder, manifest), manifest.metric
        trials_left = bool(manifest.space) and len(manifest.trials) < manifest.settings["trials"]
        stages_left = bool(manifest.workflow) and not manifest.concluded
        if not is_locked(folder) and (
            trials_left or stages_left or any(r.status in ("pending", "dead", "interrupted") for r in rows)
        ):
            notes = ["No process is coordinating this sweep. To go on:", f"  {command('resume', folder)}"]
    elif RunDir(folder).exists() or RunDir(folder).has_traces():
        rows, folder = [row_of(RunDir(folder), DEFAULT_METRIC)], folder.parent
    else:
        runs = map(RunDir, sorted(folder.glob("*/")))
        rows = [
            row_of(run, DEFAULT_METRIC) for run in runs if (run.path / RECORD).exists() or run.has_traces()
        ]
        if not rows:
            raise UserError(f"{given.dir} is neither a sweep, nor a run, nor a folder of runs.")
    if given.json:
        show(json.dumps([asdict(row) for row in rows], indent=2))
    else:
        show("\n".join([table_text(rows, metric), *failure_lines(folder, rows), *notes]))
