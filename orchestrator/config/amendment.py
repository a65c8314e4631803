"""Changes to the config of a stored run. It is never composed or tuned again."""

from collections.abc import Sequence
from dataclasses import fields

from orchestrator.base.errors import UserError
from orchestrator.config.interpolation import interpolate
from orchestrator.config.layers import CHOSEN_LOGGERS, Layer, command_line_layer, lay
from orchestrator.config.schema import BUDGETS, Choice, RunConfig
from orchestrator.contracts.plugin import EnvPlugin
from orchestrator.discovery.registry import registry

# What may change on resume; None stands for a whole section or a plain value.
_RESUME_KEYS: dict[str, tuple[str, ...] | None] = {
    CHOSEN_LOGGERS: None,
    "train": (*BUDGETS, "log_every", "log_episodes"),
    "eval": ("every",),
    "checkpoint": None,
    "render": None,
    "stop": None,
    "device": None,
    "threads": None,
    "logger": None,
}


def amend_for_resume(stored: Layer, overrides: Sequence[str]) -> RunConfig:
    """A stored config with the few changes that leave its training as it was."""
    changes = _changes(stored, overrides)
    options = fields(Choice.from_dict(EnvPlugin, stored.get("env"), "env").options)
    of_env = tuple(item.name for item in options if item.metadata.get("on_resume"))
    for key, value in changes.items():
        allowed = of_env if key == "env" else _RESUME_KEYS.get(key, ())
        names = value if isinstance(value, dict) else [None]
        for name in (name for name in names if allowed is not None and name not in allowed):
            raise UserError(
                f"{key}{f'.{name}' if name else ''} cannot change on resume. What can: train.steps, "
                "train.episodes, train.seconds, train.log_every, train.log_episodes, eval.every, "
                f"{''.join(f'env.{own}, ' for own in of_env)}"
                "checkpoint.*, render.*, stop.*, device, threads and logger. "
                "To change more, start a new run with config=RUN/config.yaml."
            )
    return RunConfig.from_dict(lay(stored, interpolate(changes)))


def amend_for_play(stored: Layer, overrides: Sequence[str] = ()) -> RunConfig:
    """A stored config for playing its policy: on the CPU unless asked, and with no need for its loggers."""
    changes = _changes(stored, overrides)
    for key in changes.keys() - {"env", "eval", "device", "threads"}:
        raise UserError(
            f"{key} cannot change for a saved policy. What can: env.*, eval.*, device and threads."
        )
    return RunConfig.from_dict(lay({**stored, "device": "cpu", "logger": {}}, interpolate(changes)))


def _changes(stored: Layer, overrides: Sequence[str]) -> Layer:
    registry().use_files(stored.get("plugins", []))
    return command_line_layer(overrides) if overrides else {}
