"""One team's policy from a stored run, for use inside another run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.base.errors import UserError, ignore, suggest
from orchestrator.collect.mixture import Mixture
from orchestrator.collect.randomness import seeded_global_streams
from orchestrator.collect.renaming import renamed_weights
from orchestrator.collect.wrapped_policy import team_policy
from orchestrator.config.admission import Authors, admit
from orchestrator.config.named_code import option_code
from orchestrator.config.schema import Choice, Wrappers, read_wrappers, wrapper_section
from orchestrator.contracts.environment import Actions, View
from orchestrator.contracts.learner import Policy, PolicyContext, Tree
from orchestrator.contracts.plugin import AlgoPlugin
from orchestrator.contracts.spec import Array, EnvSpec, Group
from orchestrator.discovery.trust import record_trust
from orchestrator.store.health import open_run
from orchestrator.store.run_dir import RunDir
from orchestrator.store.stored_plugins import carried_wrappers, stored_algorithms


def require_same_spaces(algo: Choice[AlgoPlugin], trained: Sequence[Group], now: Sequence[Group]) -> None:
    """A resizable algorithm may meet other numbers of agents and entities, but nothing else that is new.

    One whose options have `any_team_size` may meet other numbers of agents with the same spaces.
    """
    any_size = getattr(algo.options, "any_team_size", False)

    def shape(group: Group) -> tuple[Any, ...]:
        if not algo.resizable:
            return group.name, group.actions, any_size or group.size, group.observation_size, _varying(group)
        if getattr(algo.options, "attention", False) and not group.entities:  # a wrapper lists its rows
            widths = [part.shape[1] if part.is_table else part.size for part in group.parts]
            return group.name, group.actions, widths or group.observation_size
        return group.name, group.actions, [(kind.name, len(kind.starts)) for kind in group.entities]

    if list(map(shape, trained)) != list(map(shape, now)):
        kept = "spaces" if any_size else "agents and spaces"
        kept = "kinds of agents, entities and actions" if algo.resizable else kept
        raise UserError(
            f"algo={algo.name} can only play the {kept} that it was trained on.\n"
            f"  trained: {_describe(trained)}\n  now:     {_describe(now)}"
        )


def _varying(group: Group) -> list[int]:
    return [entry for part in group.parts for entry in part.varying]


def _describe(groups: Sequence[Group]) -> str:
    def observed(group: Group) -> str:
        varying = _varying(group)
        return f"{group.observation_size} observed{f', of which {len(varying)} vary' * bool(varying)}"

    return ", ".join(f"{g.size} x {g.name} ({observed(g)}, {g.actions})" for g in groups) or "no such team"


def restored_policy(
    algo: Choice[AlgoPlugin], context: PolicyContext, weights: Tree, wrappers: Wrappers = ()
) -> Policy:
    with seeded_global_streams(0, context.device):  # drawing its first weights must disturb no one
        policy = team_policy(algo, wrappers, context)
    policy.load_state_dict(weights)
    return policy


class SavedPolicy(Policy):
    """Plays as a team did in another run, or as one of several that is drawn for each episode.

    Its state holds that team's algorithm, wrappers, spaces and weights, so once saved it needs the other run
    no more. It takes the environment's own observations.
    """

    def __init__(self, options: Any, context: PolicyContext) -> None:
        self._context = context
        self._saved: Tree = {}

    def load_run(self, run_dir: str | Path, checkpoint: str | int = "last", team: str | None = None) -> None:
        """`team` is the one of that run, if it has another name."""
        run, context = open_run(run_dir, "spec", warn=ignore), self._context
        spec, team = run.spec(), context.team if team is None else team
        if team not in spec.teams:
            raise UserError(f"{run_dir} has no team {team!r}. {suggest(team, spec.teams)}")
        algo = stored_algorithms(run)[team].to_dict()
        record_trust(option_code({"algo": algo}))  # it has passed the door, perhaps under its team's name
        weights = run.checkpoints.load_policy(checkpoint)["teams"][team]
        if team != context.team:
            if len(trained := spec.teams[team]) != len(context.groups):
                raise UserError(f"Team {team!r} of {run_dir} has other groups than {context.team!r}.")
            weights, pairs = (
                renamed_weights(weights, trained, context.groups),
                zip(trained, context.groups, strict=True),
            )
            spec = replace(
                spec, groups=tuple(replace(old, name=new.name, team=new.team) for old, new in pairs)
            )
        state = {"algo": algo, "spec": spec.to_json(), "weights": weights}
        if wrappers := self._wrappers_of(run):
            state["wrappers"] = [list(pair) for pair in wrapper_section(wrappers).items()]  # in order
        self._restore(state, wrappers)

    def _wrappers_of(self, run: RunDir) -> Wrappers:
        return carried_wrappers(run)

    @property
    def inner(self) -> Policy:
        return self._policy

    def state_dict(self) -> Tree:
        return self._saved

    def load_state_dict(self, state: Tree) -> None:
        """It also takes `{"several": [state, ...]}`."""
        if "several" in state:
            policies = [SavedPolicy(None, self._context) for _ in state["several"]]
            for policy, policy_state in zip(policies, state["several"], strict=True):
                policy.load_state_dict(policy_state)
            self._policy: Policy = Mixture(policies, self._context)
            self._saved = state
            return
        section = dict(state.get("wrappers", ()))
        admit({"algo": state["algo"], "wrapper": section}, Authors("A saved policy"))
        wrappers = read_wrappers(section)
        self._restore(state, tuple(choice for choice in wrappers if choice.plugin.carried))

    def _restore(self, state: Tree, wrappers: Wrappers) -> None:
        algo, context = Choice.from_dict(AlgoPlugin, state["algo"], "algo"), self._context
        require_same_spaces(algo, EnvSpec.from_json(state["spec"]).teams[context.team], context.groups)
        self._policy = restored_policy(algo, context, state["weights"], wrappers)
        self._policy.reset(context.seed)
        self._saved = state

    def act(self, view: View) -> Mapping[str, Actions]:
        return self._policy.act(view)

    def sample(self, view: View) -> Mapping[str, Actions]:
        return self._policy.sample(view)

    def probabilities(self, view: View) -> Mapping[str, Array]:
        return self._policy.probabilities(view)

    def attention(self, view: View) -> Mapping[str, Mapping[str, Array]]:
        return self._policy.attention(view)

    def reset(self, seed: int) -> None:
        self._policy.reset(seed)

    def forget(self, ended: Mapping[str, Array]) -> None:
        self._policy.forget(ended)

    def memory(self) -> Tree:
        return self._policy.memory()

    def load_memory(self, memory: Tree) -> None:
        self._policy.load_memory(memory)
