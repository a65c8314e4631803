"""Describes the public API and the config keys of whichever version is imported, as plain data."""

import inspect
from dataclasses import fields, is_dataclass
from enum import Enum
from importlib import import_module
from importlib.metadata import distribution

MODULES = (
    "orchestrator",
    "orchestrator.blocks",
    "orchestrator.testing",
    "orchestrator_plugins.envs.particles",
    "orchestrator_plugins.envs.unity",
)


def parameters(function):
    """Each one's name, its kind, and whether it must be given."""
    return [
        [name, each.kind.name, each.default is each.empty and not each.kind.name.startswith("VAR")]
        for name, each in inspect.signature(function).parameters.items()
    ]


def members(owner):
    if issubclass(owner, Enum):
        return {each.name: None for each in owner}
    found = {}
    for base in reversed(owner.__mro__):
        if not base.__module__.startswith("orchestrator"):
            continue
        found |= {name: None for name in vars(base).get("__annotations__", ()) if name[0] != "_"}
        for name in vars(base):
            if name[0] != "_" or name in ("__init__", "__call__", "__len__"):
                member = getattr(owner, name)
                found[name] = parameters(member) if callable(member) and inspect.isroutine(member) else None
    return found


def names():
    """By dotted name, a callable's parameters; None for anything else."""
    found = {}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = parameters(value) if inspect.isfunction(value) else None
            if inspect.isclass(value) and value.__module__.startswith("orchestrator"):
                found |= {f"{path}.{member}": own for member, own in members(value).items()}
    return found


def abstract_methods():
    """What a plugin's subclass must implement."""
    classes = {n: getattr(m, n) for m in map(import_module, MODULES) for n in m.__all__}
    return {name: sorted(own.__abstractmethods__) for name, own in classes.items() if inspect.isabstract(own)}


def option_defaults():
    """By built-in plugin, as in `algo=maddpg`, each option's default."""
    found = {}
    for entry in distribution("marl-orchestrator").entry_points.select(group="orchestrator"):
        for plugin in entry.load().orchestrator_plugins():
            found[f"{plugin.kind}={plugin.name}"] = {
                item.name: default
                for item in fields(plugin.options)
                if not is_dataclass(default := _default(item))
            }
    return found


def _default(item):
    return item.default_factory() if callable(item.default_factory) else item.default
