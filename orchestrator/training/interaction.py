"""Environment and learners in exchange: one turn of the training loop, and all the state behind it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields

from orchestrator.contracts.environment import Actions, Environment, Observation, View
from orchestrator.contracts.learner import Learner, Tree
from orchestrator.contracts.spec import Array, Reduction
from orchestrator.play.episodes import Episodes, EpisodeTracker, Means
from orchestrator.play.randomness import derive_seed
from orchestrator.store.episode_table import EpisodeTable
from orchestrator.training.transitions import DecisionJoiner, transition_of


class Interaction:
    def __init__(self, env: Environment, learners: Mapping[str, Learner], seed: int) -> None:
        self.env, self.learners = env, learners
        self.steps = self.episodes = 0
        self.table: EpisodeTable | None = None
        self.save_requested = False
        self.measures: Sequence[tuple[str, float, Reduction]] = ()
        """Those of the last step."""
        self._seed = seed
        self._means = Means()
        self._start_episodes()

    def _start_episodes(self) -> None:
        self._view = self.env.reset(derive_seed(self._seed, "reset", self.steps))
        self._tracker = EpisodeTracker(self.env.spec, self.env.worlds)
        self._joiner = DecisionJoiner(self.env.spec)

    @property
    def ages(self) -> Array:
        """The length so far of each world's episode."""
        return self._tracker.lengths

    def turn(self) -> Episodes:
        """Every world takes one step, and every learner learns from it. Gives the episodes that ended."""
        actions: dict[str, Actions] = {}
        for learner in self.learners.values():
            actions |= learner.act(self._view)
        step = self.env.step(actions)
        self.steps += self.env.worlds
        self.save_requested, self.measures = step.save, step.measures
        self._means.add_measures("train/", step.measures)

        transition = transition_of(self._view, actions, step, self.steps)
        if not self.env.spec.synchronous:
            transition = self._joiner.join(transition)
        for team, learner in self.learners.items():
            for name, value in learner.learn(transition).items():
                metric = f"train/{name}" if len(self.learners) == 1 else f"train/{name}/{team}"
                if not math.isfinite(value):
                    raise FloatingPointError(f"{metric} is {value}. A lower learning rate may help.")
                self._means.add(metric, float(value))

        self._tracker.add(self._view, step)
        self._view = step.view
        if not step.episode_over.any():
            return {}
        self.episodes += int(step.episode_over.sum())
        self._means.add_episodes("train", ended := self._tracker.finish(step.episode_over))
        if self.table:
            self.table.add(self.episodes, self.steps, step.episode_over, ended)
        return ended

    def drain_metrics(self) -> dict[str, float]:
        """The means since the last call."""
        means, self._means = self._means, Means()
        return {**means.values(), "train/episodes": self.episodes}

    def policies(self) -> Tree:
        return {team: learner.policy.state_dict() for team, learner in self.learners.items()}

    def state_dict(self) -> tuple[Tree, Tree]:
        """The state, and apart from it each team's replay."""
        learners = {team: dict(learner.state_dict()) for team, learner in self.learners.items()}
        replay = {team: state.pop("replay") for team, state in learners.items() if "replay" in state}
        state = {
            "steps": self.steps,
            "episodes": self.episodes,
            "means": self._means.sums,
            "learners": learners,
            "teams_with_replay": list(replay),
            "env": self.env.state_dict(),
            "view": _view_to_tree(self._view),
            "tracker": self._tracker.state_dict(),
            "joiner": self._joiner.state_dict(),
        }
        return state, replay

    def load_state_dict(self, state: Tree, replay: Tree, warn: Callable[[str], None]) -> None:
        self.steps, self.episodes, self._means = state["steps"], state["episodes"], Means(state["means"])
        for team, learner in self.learners.items():
            learner.load_state_dict(
                state["learners"][team] | ({"replay": replay[team]} if team in replay else {})
            )
        if state["teams_with_replay"] and not replay:
            warn("The checkpoint has no replay, so it fills again and the run differs from an unbroken one.")
        if state["env"] is None:
            warn("This environment cannot save its state, so the run goes on with new episodes.")
            self._start_episodes()
            for learner in self.learners.values():
                learner.abandon_episodes()
            return
        self.env.load_state_dict(state["env"])
        self._view = _view_from_tree(state["view"])
        self._tracker.load_state_dict(state["tracker"])
        self._joiner.load_state_dict(state["joiner"])


def _view_to_tree(view: View) -> Tree:
    names = [item.name for item in fields(Observation)]
    groups = {group: {name: getattr(seen, name) for name in names} for group, seen in view.groups.items()}
    return {"groups": groups, "state": view.state, "compact": view.compact}


def _view_from_tree(tree: Tree) -> View:
    groups = {group: Observation(**arrays) for group, arrays in tree["groups"].items()}
    return View(groups, tree["state"], tree["compact"])
