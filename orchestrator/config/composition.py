"""Layers a run's config: defaults, then derived or tuned settings or a preset, then what the user wrote."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import MISSING, asdict, dataclass, field, fields, is_dataclass
from functools import reduce
from pathlib import Path

from orchestrator.base.errors import UserError
from orchestrator.base.text import short_path
from orchestrator.config.admission import Authors, admit_named_runs
from orchestrator.config.arguments import Arguments
from orchestrator.config.checking import build, default_of
from orchestrator.config.data_settings import (
    OFFLINE_DEFAULTS,
    add_defaults_for_data,
    after_cloning,
    require_meaningful,
    without_options_of_play,
)
from orchestrator.config.data_sources import NO_ENVIRONMENT
from orchestrator.config.declarations import GROUPS
from orchestrator.config.deriving import (
    DERIVED,
    Pace,
    Survey,
    Surveyed,
    SurveyFailed,
    derive,
    derives,
    described,
    forecast,
    needed_wrappers,
    pace_of,
)
from orchestrator.config.grammar import literal
from orchestrator.config.interpolation import holds_interpolation, interpolate_for_storing
from orchestrator.config.layers import Written, run_plugin_files, user_layer, written_layers
from orchestrator.config.laying import CHOICES, Layer, flattened, lay
from orchestrator.config.named_code import plugin_code
from orchestrator.config.opponents import following_opponents, named_opponents
from orchestrator.config.parents import inputs_of_parent, kept_from_parent, wrappers_of_parent
from orchestrator.config.schema import BUDGETS, RunConfig, Settings
from orchestrator.config.selection import Selection, select
from orchestrator.config.sources import DEFAULT, sources_in
from orchestrator.config.spelling import with_text
from orchestrator.config.stored_files import is_stored_layer, with_variables_unread
from orchestrator.config.tracker_addresses import without_unnamed_trackers
from orchestrator.config.tuning import Entry, file_of, find_entry
from orchestrator.config.yaml_files import BadKey, merge, naming_lines, nest, read_yaml, sets_items
from orchestrator.contracts.plugin import AlgoPlugin, EnvPlugin, Plugin
from orchestrator.discovery.registry import CONF_DIR, MissingPlugin, registry
from orchestrator.discovery.trust import require_trust


@dataclass
class Composed:
    config: RunConfig
    notes: list[str] = field(default_factory=list)
    """Which tuning applied, to be shown when the run starts."""
    warnings: list[str] = field(default_factory=list)
    workflows: Layer = field(default_factory=dict)
    """By workflow, the options that the tuning or the preset gives it."""
    sources: dict[str, str] = field(default_factory=dict)
    """By dotted key, where each value comes from that is not its option's default."""
    cautions: list[str] = field(default_factory=list)
    """Those of the warnings that are about the user's files or environment."""
    user_keys: frozenset[str] = frozenset()
    """The dotted keys that the user typed, or wrote in a file that is not a stored config."""
    is_partly_stored: bool = False
    """Whether any of it comes from a run or a sweep, or from a copy of a whole config."""
    derived: str = ""
    """That of the notes which says what was derived from the task."""
    needs_survey: bool = False
    """Whether a survey of the task would have settings to derive."""
    workflow_in: str = ""
    """The user's file that asks for a workflow, if any."""


def compose_run(
    overrides: Sequence[str], stored_in: Path | None = None, survey: Survey | None = None
) -> Composed:
    """`stored_in` is the file that the overrides come from, if the user has not just typed them.

    Without a `survey`, nothing is derived from the task.
    """
    selection = select(Arguments.read(overrides), stored_in)
    if stored_in:
        require_trust(plugin_code(user_layer(overrides).get("plugins")), short_path(stored_in))
    run_plugin_files(selection)
    with ExitStack() as stack:
        for piece in (piece for piece in selection.pieces if piece.file):
            stack.enter_context(naming_lines(piece.file, f"{piece.package}.".lstrip(".")))
        try:
            written = written_layers(selection)
            recording = add_defaults_for_data(written)
            authors = _authors(written, selection, stored_in, recording)
            composed = _compose(written, authors, stored_in, survey)
        except MissingPlugin as error:
            raise _with_users_files(error, selection) from None
    admit_named_runs(composed.config.to_dict(), authors, stored_in and stored_in.parent)
    composed.config = without_unnamed_trackers(
        following_opponents(composed.config, authors.is_stored), authors
    )
    return composed


def _authors(
    written: Written, selection: Selection, stored_in: Path | None, recording: str | None
) -> Authors:
    files = {
        short_path(piece.source): piece.file for piece in selection.pieces if piece.source and piece.file
    }
    stored = [name for name, layer in written.layers if is_stored_layer(layer, files.get(name))]
    stored += [recording] if recording else []
    subject = short_path(stored_in) if stored_in else " and ".join(dict.fromkeys(stored))
    return Authors.of(subject, [(layer, bool(stored_in) or name in stored) for name, layer in written.layers])


def _compose(written: Written, authors: Authors, stored_in: Path | None, survey: Survey | None) -> Composed:
    chosen, users_sources = sources_in([(DEFAULT, _first_choices(written)), *written.layers])
    if stored_in:
        chosen = with_variables_unread(chosen, stored_in, "Write the value in its place.")
    if "format" in chosen:
        _require_stored_switches(chosen, written, users_sources)
    switches = build(Settings, {key: chosen[key] for key in ("preset", "tuned") if key in chosen}, "")

    env_plugin = registry().get(EnvPlugin, str(chosen["env"]["name"]))
    env = {**_defaults(env_plugin), **chosen["env"]}
    team_algorithms = {
        team: options for team, options in chosen.get("teams", {}).items() if "name" in options
    }
    layers: list[Layer] = [{**asdict(Settings()), "env": _defaults(env_plugin)}, dict(env_plugin.defaults)]
    notes, warnings, workflows = [], [*written.warnings], Layer()
    sources = dict.fromkeys(flattened(layers[1]), f"default of {env_plugin.name}")
    deriving: list[str | None] = []
    is_tuned = bool(switches.preset)
    for team, algo in [(None, chosen["algo"]), *team_algorithms.items()]:
        plugin = registry().get(AlgoPlugin, str(algo["name"]))
        tuned, entry, tuned_for, tuned_in = _tuning(plugin, env, switches)
        workflows, options = tuned.pop("workflow", {}) | workflows, tuned["algo"]
        inputs = inputs_of_parent(chosen.get("init"), plugin, team)
        taken = [key for key, value in inputs.items() if value != options[key] and key not in algo]
        options |= inputs
        tuned_in |= {f"algo.{key}": "the run that it starts from" for key in inputs}
        if chosen.get("init", {}).get("imitate") and not switches.preset:
            options |= (gentler := after_cloning(plugin))
            tuned_in |= dict.fromkeys(flattened(gentler, "algo."), "for a clone")
        sources |= tuned_in if team is None else _for_team(tuned_in, team)
        layers.append(tuned if team is None else {"teams": {team: options}})
        notes.append(_tuning_note(plugin.name, team, tuned_for, switches.preset))
        is_tuned |= entry is not None
        if not (entry or switches.preset or _is_stored(team, users_sources)) and derives(plugin.options):
            deriving.append(team)
        if taken:
            notes[-1] += f", with the {', '.join(taken)} of the run that it starts from"
        if entry and entry.env and not switches.preset:
            notes += _differences(entry, plugin.name, env, _defaults(env_plugin))
        if switches.preset and not entry and not team_algorithms:
            raise UserError(f"preset={switches.preset} has no settings for {plugin.name} on {env['name']}.")

    if is_offline := bool(chosen.get("train", {}).get("data")):
        layers.append(OFFLINE_DEFAULTS)
        sources |= dict.fromkeys(flattened(OFFLINE_DEFAULTS), "for train.data")
    cautions = [*written.warnings]
    beneath = reduce(lay, layers)

    def checked(beneath: Layer) -> RunConfig:
        return _checked(_under_the_users(beneath, chosen), authors)

    config = checked(beneath)
    if config.self_play.name and "format" not in chosen and (judging := _judged_against_an_opponent(config)):
        beneath, sources = (
            lay(beneath, nest(judging)),
            sources | dict.fromkeys(judging, "default of self-play"),
        )
        config = checked(beneath)
    composed = Composed(config, notes, warnings, workflows, sources | users_sources, cautions)
    composed.user_keys = frozenset(
        key for key, source in users_sources.items() if source != DEFAULT and authors.is_typed(key)
    )
    composed.is_partly_stored = any(authors.stored_keys.values())
    composed.needs_survey, composed.workflow_in = bool(deriving), written.workflow_in
    if not config.self_play.name and "format" not in chosen:
        for key in (f"self_play.{name}" for name in chosen.get("self_play", {}) if name != "name"):
            raise BadKey(f"{key} is set, but self-play is off. Add self_play=pool.", key)
    require_meaningful(config, composed.user_keys)
    if survey and deriving:
        closed = {*users_sources, *(key for key, source in sources.items() if not source.startswith(DEFAULT))}

        def is_open(key: str) -> bool:
            return not any(f"{closed_key}.".startswith(f"{key}.") for closed_key in closed)

        surveyed = _surveyed(survey, composed)
        if surveyed and is_open("wrapper") and (wrappers := _derived_wrappers(composed, surveyed)):
            chosen["wrapper"] = wrappers
            config = composed.config = checked(beneath)
            surveyed = _surveyed(survey, composed)  # as the learners will see it
        profiles = surveyed.profiles if surveyed else {}

        def derived_at(pace: Pace | None) -> Layer:
            derived = derive(config, beneath, profiles, deriving, is_open, plays and not is_tuned, pace)
            return without_options_of_play(config, derived) | kept_from_parent(config, derived)

        pace, plays = None, not is_offline and config.env.name != NO_ENVIRONMENT
        if surveyed and plays:
            pace = pace_of(config, surveyed, lambda pace: checked(lay(beneath, nest(derived_at(pace)))))
        _add_derived(composed, derived_at(pace), described(profiles), beneath, checked)
        if surveyed and survey.forecasts and plays and config.train.steps != 0:
            composed.notes += forecast(composed.config, surveyed, pace)
    return composed


def _require_stored_switches(chosen: Layer, written: Written, users_sources: dict[str, str]) -> None:
    """They choose settings that lie beneath a whole config, so the run would only be labelled with them."""
    file = users_sources["format"]
    stored = next(layer for source, layer in written.layers if source == file and "format" in layer)
    teams = [team for team, options in chosen.get("teams", {}).items() if "name" in options]
    has_new_algorithm = not all(_is_stored(team, users_sources) for team in [None, *teams])
    for key in (key for key in ("preset", "tuned") if key in stored and chosen[key] != stored[key]):
        if not has_new_algorithm or (key == "preset" and chosen[key]):  # a preset also sets env and train
            raise UserError(
                f"{key}={literal(chosen[key])} cannot apply, as {file} sets every option above it. "
                "Name the environment and the algorithm in the place of that file."
            )


def _judged_against_an_opponent(config: RunConfig) -> dict[str, str]:
    """A policy's return against itself says nothing of its strength."""
    first = next(iter(named_opponents(config)), None)
    return dict.fromkeys(("eval.metric", "stop.metric"), f"eval/vs_{first}/return") if first else {}


def _surveyed(survey: Survey, composed: Composed) -> Surveyed | None:
    """A fault that is not rare is left to the run, which reports it with its traceback."""
    try:
        return survey(composed.config)
    except SurveyFailed as fault:
        if composed.config.env.name == NO_ENVIRONMENT:  # the run refuses such data in the same words
            return None
        warning = f"The settings are not fitted to the task, as random play of it failed: {fault}"
        composed.warnings.append(warning)
        composed.cautions.append(warning)
        return None


def _derived_wrappers(composed: Composed, surveyed: Surveyed) -> Layer:
    wrappers, reason = wrappers_of_parent(composed.config), "as in the run that it starts from"
    if wrappers is None:
        wrappers = needed_wrappers(composed.config, surveyed.profiles)
        reason = "as the networks could not keep up with its observations"
    for name, options in wrappers.items():
        values = flattened(options, f"wrapper.{name}.")
        typed = " ".join(f"{key}={literal(value)}" for key, value in values.items())
        composed.sources |= dict.fromkeys(values, DERIVED)
        composed.notes.append(f"derived, {reason}: wrapper={name} {typed}. 'wrapper=[]' leaves it out")
    return wrappers


def _add_derived(
    composed: Composed, derived: Layer, task: str, beneath: Layer, checked: Callable[[Layer], RunConfig]
) -> None:
    before = flattened(beneath)
    if derived := {key: value for key, value in derived.items() if value != before[key]}:
        composed.config = checked(lay(beneath, nest(derived)))
        composed.sources |= dict.fromkeys(derived, DERIVED)
        typed = " ".join(f"{key}={literal(value)}" for key, value in derived.items())
        composed.derived = f"derived for {task}: {typed}"
        composed.notes.append(composed.derived)


def _is_stored(team: str | None, users_sources: dict[str, str]) -> bool:
    """Whether that algorithm's options come from a whole config, which is to repeat its run."""
    prefix, stored = f"teams.{team}." if team else "algo.", users_sources.get("format")
    return any(source == stored and key.startswith(prefix) for key, source in users_sources.items())


def _under_the_users(beneath: Layer, chosen: Layer) -> Layer:
    settings = lay(beneath, chosen | {key: list(chosen[kind]) for kind, key in CHOICES.items()})
    for team, options in settings.get(
        "teams", {}
    ).items():  # teams.TEAM.hidden.0 changes a copy of algo.hidden
        shared = {key: settings["algo"].get(key) for key, value in options.items() if sets_items(value)}
        if shared and "name" not in options:
            settings["teams"][team] = merge(shared, options, f"teams.{team}.")
    return settings


def _first_choices(written: Written) -> Layer:
    """Options that stand beneath any choice are for the first that is made, or else for the default."""
    defaults = nest(read_yaml(CONF_DIR / "config.yaml"))
    for kind in ("env", "algo"):
        sections = [(source, layer[kind]) for source, layer in written.layers if kind in layer]
        first = next((index for index, (_, section) in enumerate(sections) if "name" in section), None)
        if first is None:
            continue
        usual, defaults[kind] = defaults[kind]["name"], {"name": sections[first][1]["name"]}
        for source, section in sections[:first]:
            plugins = [registry().get(GROUPS[kind], str(name)) for name in (usual, defaults[kind]["name"])]
            for key in sorted(section.keys() & _defaults(plugins[0]).keys() - _defaults(plugins[1]).keys()):
                del section[key]
                written.warnings.append(f"{kind}.{key} of {source} is left out: {plugins[1].name} has none.")
    return defaults


def _with_users_files(error: MissingPlugin, selection: Selection) -> UserError:
    group = error.choice.partition("=")[0]
    if not (files := selection.path.options(group)) or group not in GROUPS:
        return error
    return MissingPlugin(
        f"{error}\nYour own files are chosen by {group}=NAME or in a defaults list: {', '.join(files)}.",
        error.choice,
    )


def _for_team(sources: dict[str, str], team: str) -> dict[str, str]:
    return {f"teams.{team}.{key[5:]}": source for key, source in sources.items() if key.startswith("algo.")}


def _tuning(
    plugin: AlgoPlugin, env: Layer, switches: Settings
) -> tuple[Layer, Entry | None, str | None, dict[str, str]]:
    """Its defaults under its tuned settings; the uppermost entry, whose that is, and each value's source.

    A variant starts from all of its parent's. A default that it changes is part of its method, and so goes
    over what was tuned for the parent.
    """
    settings, inherited = Layer(), Layer()
    uppermost = owner = None
    sources: dict[str, str] = {}
    for algo in registry().lineage(plugin):
        defaults = _defaults(algo)
        changed = {key: value for key, value in defaults.items() if inherited.get(key, MISSING) != value}
        settings, inherited = {**settings, "algo": settings.get("algo", {}) | changed}, defaults
        sources |= dict.fromkeys(flattened(changed, "algo."), DEFAULT)
        if (switches.tuned or switches.preset) and (entry := find_entry(algo, env, switches.preset)):
            tuned = {"algo": {}, **entry.settings}
            if any(key in tuned.get("train", {}) for key in BUDGETS):
                settings["train"] = {k: v for k, v in settings.get("train", {}).items() if k not in BUDGETS}
            settings, uppermost, owner = merge(settings, tuned), entry, algo.name
            kind = "preset" if switches.preset else "tuned"
            sources |= dict.fromkeys(flattened(tuned), f"{kind}: {file_of(entry, switches.preset).name}")
    return settings, uppermost, owner, sources


def _checked(settings: Layer, authors: Authors) -> RunConfig:
    config = RunConfig.from_dict(interpolate_for_storing(settings, authors.is_stored), authors)
    if holds_interpolation(settings):  # again, now that it is known which of the values referred to are text
        settings = with_text(settings, config.to_dict())
        return RunConfig.from_dict(interpolate_for_storing(settings, authors.is_stored), authors)
    return config


def _defaults(plugin: Plugin) -> Layer:
    defaults = {item.name: default_of(item) for item in fields(plugin.options)}
    plain = {key: asdict(value) if is_dataclass(value) else value for key, value in defaults.items()}  # type: ignore[arg-type]
    return {"name": plugin.name, **{key: value for key, value in plain.items() if value is not MISSING}}


def _tuning_note(algo: str, team: str | None, tuned_for: str | None, preset: str | None) -> str:
    subject = algo if team is None else f"{algo} (team {team})"
    if tuned_for is None:
        return f"{subject}: general defaults"
    whose = "" if tuned_for == algo else f" of {tuned_for}"
    return f"{subject}: preset {preset}{whose}" if preset else f"{subject}: tuned settings{whose}"


def _differences(entry: Entry, algo: str, env: Layer, defaults: Layer) -> list[str]:
    tuned_for = {**defaults, **entry.when}
    changed = [f"env.{key}={value}" for key, value in tuned_for.items() if env[key] != value]
    if not changed:
        return []
    return [f"{algo} was tuned with {', '.join(changed)}; tuned=false derives settings for this task"]
