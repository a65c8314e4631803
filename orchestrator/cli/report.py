"""`orchestrator report DIR...`"""

import re
from pathlib import Path

from orchestrator.base.errors import UserError
from orchestrator.cli.verbs import Parser, show

_LEAST_INCHES, _MOST_INCHES = 2, 12


def main(arguments: list[str], started: float) -> None:
    parser = Parser("report")
    add = parser.add_argument
    add("dirs", nargs="+", metavar="DIR", help="a run, a sweep, or any folder above them")
    add("--out", metavar="FOLDER", help="default: report/ in the first DIR")
    add("--metric", metavar="NAME", help="default: the runs' eval.metric, or else eval/return")
    add("--mode", choices=("max", "min"), help="whether more or less of the metric is better")
    add("--filter", action="append", default=[], metavar="KEY=A,B", help="keep such runs; != drops them")
    add("--group-by", action="append", default=[], metavar="KEY,KEY", help="default: settings that differ")
    add(
        "--label", action="append", default=[], nargs=2, metavar=("OLD", "NEW"), help="rename a group or task"
    )
    add("--smooth", type=int, default=1, metavar="N", help="average curves over their last N points")
    add("--size", default="5x3.2", metavar="WxH", help="of one plot, in inches (default: %(default)s)")
    given = parser.read(arguments)
    if given.smooth < 1:
        raise UserError(f"--smooth must be at least 1, not {given.smooth}.")
    for word in given.dirs:
        if re.match(r"[\w.]+=", word) and not Path(word).exists():
            raise UserError(f"{word} is not a folder. To choose runs by a setting, use --filter {word}")
    size = _size(given.size)

    from orchestrator.report.comparison import ReportOptions
    from orchestrator.report.writing import write_report

    group_by = [key.strip() for keys in given.group_by for key in keys.split(",")]
    options = ReportOptions(
        given.metric, given.mode, given.filter, group_by, dict(given.label), given.smooth, size
    )
    out = Path(given.out) if given.out else Path(given.dirs[0], "report")
    show(write_report(given.dirs, out.expanduser().absolute(), options))


def _size(text: str) -> tuple[float, float]:
    parts = re.fullmatch(r"(\d+\.?\d*)[x,](\d+\.?\d*)", text.lower())
    if not parts or not all(_LEAST_INCHES <= float(part) <= _MOST_INCHES for part in parts.groups()):
        raise UserError(
            f"--size takes a width and a height of {_LEAST_INCHES} to {_MOST_INCHES} inches, "
            f"such as 5x3.2, not {text!r}."
        )
    return float(parts[1]), float(parts[2])
