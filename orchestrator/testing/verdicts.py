"""What a check is, how it ends, and how a list of them is run."""

import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from orchestrator.base.errors import UserError, describe
from orchestrator.base.text import redact, short_path

_CORE = Path(__file__).parent.parent


class Fault(Exception):
    """The plugin breaks its contract. The message says what to change."""


class Skip(Exception):
    """The check does not apply. The message says why."""


class Refused(Exception):
    """The plugin turned down the user's options, which is no fault of its own."""


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[], None]
    basic: bool = False
    """Whether the checks after it make sense only if it passes."""


@dataclass(frozen=True)
class Verdict:
    subject: str
    check: str
    status: Literal["passed", "failed", "skipped"]
    reason: str = ""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Fault(otherwise)


def explain(error: BaseException) -> str:
    """A fault's message, or any other error with the line of the plugin that it came through."""
    if isinstance(error, Fault):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    outside = [frame for frame in frames if not Path(frame.filename).is_relative_to(_CORE)]
    outside = [
        frame for frame in outside if Path(frame.filename).name not in ("contextlib.py", "functools.py")
    ]
    if not outside:
        return describe(error)
    last = [frame for frame in outside if frame.filename == outside[0].filename][-1]
    return (
        f"mend {last.name} ({short_path(Path(last.filename))}:{last.lineno}), which raised {describe(error)}"
    )


def run_checks(subject: str, checks: Iterable[Check]) -> Iterator[Verdict]:
    lacking = None
    for check in checks:
        try:
            if lacking:
                raise Skip(f'"{lacking}" must pass first')
            check.run()
        except Refused as refusal:
            raise UserError(str(refusal)) from refusal
        except Skip as skip:
            outcome = Verdict(subject, check.name, "skipped", redact(str(skip)))
        except (Exception, SystemExit) as error:
            outcome = Verdict(subject, check.name, "failed", redact(explain(error)))
        else:
            outcome = Verdict(subject, check.name, "passed")
        if check.basic and outcome.status != "passed":
            lacking = lacking or check.name
        yield outcome
