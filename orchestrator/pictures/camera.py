"""Shows every step of an episode on a screen."""

from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.base.errors import UserError
from orchestrator.contracts.environment import Actions, Environment, Step, View
from orchestrator.contracts.spec import Array
from orchestrator.pictures.screens import Screen


@dataclass
class Camera:
    """A `Watcher` of the first world."""

    env: Environment
    screen: Screen

    def begin(self, view: View, episodes: int) -> None:
        self._shoot(view)

    def step(self, before: View, actions: Mapping[str, Actions], step: Step, playing: Array) -> None:
        if not step.episode_over[0]:
            self._shoot(step.view)
        elif step.final is not None and step.final.compact is not None:
            self._shoot(step.final)  # without a compact state, the world already shows its next episode

    def show(self, compact: Array | None) -> None:
        frame = self.env.render(compact)
        if frame is None:
            raise UserError("This environment has no pictures. `eval --record FILE.npz` saves its steps.")
        self.screen.show(frame)

    def _shoot(self, view: View) -> None:
        self.show(None if view.compact is None else view.compact[0])
