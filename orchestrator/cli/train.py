"""`orchestrator [OVERRIDES]`"""

from importlib.metadata import version
from typing import Any

import yaml

from orchestrator.cli import completion
from orchestrator.cli.help import help_text
from orchestrator.cli.verbs import Parser, show
from orchestrator.config.composition import compose_run
from orchestrator.dispatch import start
from orchestrator.store.provenance import DISTRIBUTION
from orchestrator.sweeps.request import read_request
from orchestrator.text import redact


def main(arguments: list[str], started: float) -> None:
    parser = Parser(add_help=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-sc", "--shell-completion", metavar="install=bash")
    parser.add_argument("--version", action="store_true")
    parser.add_argument("-c", "--cfg", action="store_true")
    # Hydra's users type `--cfg job`.
    after_cfg = {index + 1 for index, word in enumerate(arguments) if word in ("-c", "--cfg")}
    given = parser.read([word for i, word in enumerate(arguments) if not (word == "job" and i in after_cfg)])
    if given.version:
        show(version(DISTRIBUTION))
    elif given.shell_completion:
        show(completion.answer(given.shell_completion))
    elif given.help:
        show(help_text(given.overrides))
    elif given.cfg:
        show(yaml.safe_dump(redact(_config(given.overrides)), sort_keys=False, allow_unicode=True).rstrip())
    else:
        start(["-m"] * given.multirun + given.overrides, started)


def _config(overrides: list[str]) -> dict[str, Any]:
    request = read_request(overrides)
    if not request.workflow:
        return compose_run(overrides).config.to_dict()
    composed = compose_run(request.fixed)
    return {"workflow": request.workflow_over(composed.workflows), **composed.config.to_dict()}
