"""Lists what a config makes run or read, from the config as plain data."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import Field, dataclass, fields
from functools import cache, partial
from importlib.machinery import all_suffixes
from numbers import Real
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from orchestrator.base.errors import UserError
from orchestrator.base.text import is_masked
from orchestrator.config.checking import default_of
from orchestrator.config.data_sources import anchored_source, names_function
from orchestrator.config.opponents import RANDOM, names_code
from orchestrator.config.variables import home_of, key_at, leaves, variables_in
from orchestrator.contracts.plugin import (
    AlgoPlugin,
    EnvPlugin,
    LoggerPlugin,
    NetworkPlugin,
    Plugin,
    WorkflowPlugin,
    WrapperPlugin,
)
from orchestrator.discovery.local_code import is_installed, local_files, source_of
from orchestrator.discovery.registry import built_in_plugins, registry
from orchestrator.discovery.sources import anchored
from orchestrator.discovery.trust import Code

_FILE_REFERENCE = re.compile(r".+\.py(:[\w.-]+)?")
_LOCAL_PATH = re.compile(r"(?:sqlite:///|file://)?(?![/\\]{2})((?:/?[A-Za-z]:[/\\])?[^:\0]*)")
_VERSIONED = re.compile(r"[\w./-]+[-_]v\d+")  # as CartPole-v1 and mpe2.simple_spread_v3


@dataclass(frozen=True)
class Section:
    """The options of one plugin. It has no `plugin` if that is unknown, or in a file that has not run yet."""

    place: tuple[str, ...]
    options: Mapping[str, Any]
    plugin: Plugin | None

    def declaration(self, option: object) -> Field[Any] | None:
        declared = fields(self.plugin.options) if self.plugin else ()
        return next((item for item in declared if item.name == option), None)

    def marks(self, option: object) -> Mapping[str, Any]:
        """What its declaration says of it, such as `path` or `source`. Empty for an unknown option."""
        return item.metadata if (item := self.declaration(option)) else {}

    def hint(self, option: str) -> Any:
        return _hints(self.plugin.options).get(option) if self.plugin else None

    def may_be_secret(self, option: str) -> bool:
        """False for a choice among names, and for what names the code or the task: results depend on it."""
        if (item := self.declaration(option)) is None or option == getattr(self.plugin, "named_by", None):
            return False
        is_choice = any(
            get_origin(hint) is Literal for hint in [self.hint(option), *get_args(self.hint(option))]
        )
        return not (is_choice or item.metadata.get("source") or item.metadata.get("plugin"))


_hints = cache(get_type_hints)


def sections(config: Mapping[str, Any]) -> Iterator[Section]:
    def entries(key: str) -> dict[Any, Mapping[str, Any]]:
        section = config.get(key)
        items = section.items() if isinstance(section, Mapping) else ()
        return {name: options for name, options in items if isinstance(options, Mapping)}

    def plugin(kind: type[Plugin], name: object) -> Plugin | None:
        with suppress(UserError):
            return registry().get(kind, str(name))
        return None

    def mapping(value: object) -> Mapping[str, Any]:
        return value if isinstance(value, Mapping) else {}

    algo = mapping(config.get("algo"))
    for named in (EnvPlugin, WorkflowPlugin):
        if options := mapping(config.get(named.kind)):
            yield Section((named.kind,), options, plugin(named, options.get("name")))
    teams = [(("teams", team), options) for team, options in entries("teams").items()]
    for place, options in [(("algo",), algo), *teams]:
        whole = options if "name" in options else {**algo, **options}
        yield Section(place, options, plugin(AlgoPlugin, whole.get("name")))
        if network := mapping(options.get("network_options")):
            yield Section((*place, "network_options"), network, plugin(NetworkPlugin, whole.get("network")))
    for kind in (WrapperPlugin, LoggerPlugin):
        for name, options in entries(kind.kind).items():
            yield Section((kind.kind, name), options, plugin(kind, name))
    for task, entry in mapping(mapping(config.get("eval")).get("on")).items():
        if env := mapping(mapping(entry).get("env")):
            name = env.get("name", mapping(config.get("env")).get("name"))
            yield Section(("eval", "on", task, "env"), env, plugin(EnvPlugin, name))
        for name, options in mapping(mapping(entry).get("wrapper")).items():
            yield Section(
                ("eval", "on", task, "wrapper", name), mapping(options), plugin(WrapperPlugin, name)
            )


def named_code(config: Mapping[str, Any]) -> list[Code]:
    return [*plugin_code(config.get("plugins")), *option_code(config)]


def plugin_code(paths: object) -> list[Code]:
    """A file's folder can be imported from, so it is part of what is trusted, unless it holds nothing else.

    That is so for a run's copies, which therefore stay trusted wherever the run is moved.
    """
    files = [Path(str(path)).absolute() for path in paths] if isinstance(paths, list | tuple) else []
    return [
        Code("plugins", str(file), _finder(str(file)), bare_name=file.name, is_alone=_is_alone(file, files))
        for file in files
    ]


def _is_alone(file: Path, listed: Sequence[Path]) -> bool:
    """`__pycache__` counts too, as an import prefers it to the source."""
    with suppress(OSError, ValueError):
        others = set(file.parent.iterdir()) - set(listed)
        return not any(other.is_dir() or other.name.endswith(tuple(all_suffixes())) for other in others)
    return False


def option_code(config: Mapping[str, Any], counts: Callable[[str], bool] = lambda key: True) -> list[Code]:
    """Of the options whose key `counts`. Numbers are never listed, so sizes and rates may change freely."""
    readers = [
        (place, text)
        for place, text in leaves(dict(config))
        if isinstance(text, str) and variables_in(text) and counts(key_at(place))
    ]
    named = [Code(key_at(place), text) for place, text in readers]
    # An entry of eval.on is mixed with the section that it overrides, so the two are judged together.
    every_section = list(sections(config))
    calling = {home_of(section.place) for section in every_section if _names_a_source(section)}
    for section in every_section:
        home = home_of(section.place)
        # Any text beside a variable could say where its value is sent.
        reads = any(home_of(place)[: len(home)] == home for place, _ in readers)
        named += _code_in(section, every_text=reads, calls=home in calling)
    for place, opponent in leaves(config.get("eval"), ("eval",)):
        if home_of(place)[:2] != ("eval", "opponents"):
            continue
        if names_code(str(opponent)):
            named.append(_reference(key_at(place), str(opponent)))
        elif opponent not in (None, RANDOM):  # another run, which lies outside this one's folder
            named.append(Code(key_at(place), str(opponent)))
    partners = leaves(config.get("partners"), ("partners",))  # a run among them is read from the run's copy
    named += [_reference("partners", str(entry)) for _, entry in partners if names_code(str(entry))]
    for part, option in (("train", "data"), ("init", "imitate")):
        if isinstance(settings := config.get(part), Mapping) and (source := settings.get(option)):
            key, source = f"{part}.{option}", str(source)  # if no code, it lies outside the run's folder
            named.append(
                _reference(key, source) if names_function(source) else Code(key, anchored_source(source))
            )
    return [code for code in dict.fromkeys(named) if counts(code.key)]


def _names_a_source(section: Section) -> bool:
    return any(section.marks(option).get("source") for option, value in section.options.items() if value)


def _code_in(section: Section, every_text: bool, calls: bool) -> Iterator[Code]:
    is_logger, is_env = section.place[0] == "logger", home_of(section.place)[0] == "env"
    for option, value in section.options.items():
        item, key = section.declaration(option), ".".join(map(str, [*section.place, option]))
        if value is None or (item and value == default_of(item)):
            continue
        marks = section.marks(option)
        if marks.get("source"):
            yield from (_reference(key, str(text), may_be_a_name=is_env) for _, text in leaves(value))
        elif is_env and marks.get("path") and isinstance(value, str | Real):
            yield _program(key, str(value))
        elif is_logger and marks.get("path") and (local := _LOCAL_PATH.fullmatch(str(value))):
            is_here = Path(os.path.realpath(os.path.expanduser(local[1]))).is_relative_to(Path.cwd())  # noqa: PTH111
            yield Code(key, str(value), harmless=is_here and not every_text)  # it will write there
        else:
            are_arguments = calls and section.hint(option) in (dict[str, Any], dict[str, Any] | None)
            for place, text in leaves(value, (*section.place, option)):
                if text is None or isinstance(text, Real) or is_masked(place[-1], text):
                    continue
                if not is_logger and _FILE_REFERENCE.fullmatch(str(text)):
                    yield _reference(key_at(place), str(text))
                elif are_arguments or every_text:
                    yield Code(key_at(place), str(text))


def _reference(key: str, reference: str, may_be_a_name: bool = False) -> Code:
    """A library's name for one of its environments is harmless: nothing else can be called through it."""
    is_name = may_be_a_name and ":" not in reference and not source_of(reference).endswith(".py")
    is_command = "__" in reference or reference.partition(".")[0] in sys.stdlib_module_names
    harmless = (
        is_name and not is_command and bool(_VERSIONED.fullmatch(reference) or not is_installed(reference))
    )
    with suppress(RuntimeError):  # no such user's home
        reference = anchored(reference)
    return Code(key, reference, _finder(reference), harmless)


def _program(key: str, text: str) -> Code:
    """An environment may start what a path names, or pass it on to what it starts."""
    path = Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111 - these never raise
    return Code(key, text, lambda: {"": path} if os.path.isfile(path) else {})  # noqa: PTH113


def _finder(reference: str) -> Callable[[], Mapping[str, Path]]:
    return partial(local_files, reference, _our_folders())


@cache
def _our_folders() -> list[Path]:
    """In a clone, orchestrator and its plugins are outside site-packages, yet not the user's code."""
    packages = {__name__, *(plugin.options.__module__ for plugin in built_in_plugins())}
    return [Path(folder) for name in packages for folder in sys.modules[name.partition(".")[0]].__path__]
