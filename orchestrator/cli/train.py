"""`orchestrator [OVERRIDES]`"""

from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import yaml

from orchestrator.api.dispatch import start
from orchestrator.base.text import redact
from orchestrator.cli import completion
from orchestrator.cli.help import help_text
from orchestrator.cli.verbs import Parser, show
from orchestrator.config.composition import compose_run
from orchestrator.store.provenance import DISTRIBUTION
from orchestrator.sweeps.request import SweepSettings, as_overrides, is_sweep, read_request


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
    overrides = ["-m"] * given.multirun + given.overrides
    if given.version:
        show(version(DISTRIBUTION))
    elif given.shell_completion:
        show(completion.answer(given.shell_completion))
    elif given.help:
        show(help_text(given.overrides))
    elif given.cfg:
        show(yaml.safe_dump(redact(_config(overrides)), sort_keys=False, allow_unicode=True).rstrip())
    else:
        start(overrides, started)


def _config(overrides: list[str]) -> dict[str, Any]:
    """For a sweep: what it varies, and the config of its first combination."""
    if not is_sweep(overrides):
        return compose_run(overrides).config.to_dict()
    request = read_request(overrides)
    varied = {key: own if isinstance(own, list) else asdict(own) for key, own in request.varied.items()}
    first = {key: own[0] for key, own in varied.items() if isinstance(own, list)}
    composed = compose_run([*request.fixed, *as_overrides(first)])
    if request.workflow:
        return {"workflow": request.workflow_over(composed.workflows), **composed.config.to_dict()}
    return {
        "sweep": {**asdict(SweepSettings(**request.settings)), "parameters": varied},
        **composed.config.to_dict(),
    }
