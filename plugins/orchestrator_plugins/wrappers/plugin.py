"""Declares the built-in wrappers."""

from dataclasses import dataclass
from typing import Any

from orchestrator import TaskProfile, WrapperPlugin, hookimpl, option

_PIXELS_IN_A_STEP = 20_000  # over all agents: what a small CNN on a CPU reads in about a millisecond
_FEWEST_PIXELS, _MOST_PIXELS, _USUAL_PIXELS = 32 * 32, 84 * 84, 64 * 64


@dataclass(frozen=True)
class FrameStackOptions:
    frames: int = option(4, "How many of its latest observations an agent sees", min=1, max=64)


@dataclass(frozen=True)
class ActionRepeatOptions:
    steps: int = option(4, "For how many of the environment's steps each action holds", min=1, max=1000)


@dataclass(frozen=True)
class ObservationNoiseOptions:
    std: float = option(0.1, "Standard deviation of the Gaussian noise on each value", min=0, max=10**6)


@dataclass(frozen=True)
class ResizeOptions:
    size: list[int] | None = option(
        None, "The new height and width of every image; null: by pixels", min=1, max=4096
    )
    pixels: int = option(_USUAL_PIXELS, "Larger images shrink to this many pixels, in the same aspect", min=1)
    grey: bool = option(False, "Turn red, green and blue into one channel")

    def __post_init__(self) -> None:
        if self.size is not None and len(self.size) != 2:
            raise ValueError("size is a height and a width, as in 'wrapper.resize.size=[64,64]'.")
        if self.size and self.pixels != _USUAL_PIXELS:
            raise ValueError(f"size and pixels each set the size. Set wrapper.resize.pixels={_USUAL_PIXELS}.")

    def suited_to(self, task: TaskProfile) -> dict[str, Any]:
        """It is needed where an image has more than twice the height and width that can be afforded."""
        pixels = min(max(_PIXELS_IN_A_STEP // task.agents, _FEWEST_PIXELS), _MOST_PIXELS)
        return {"pixels": pixels} if task.pixels > 4 * pixels else {}


@dataclass(frozen=True)
class RewardShapingOptions:
    function: str | None = option(
        None, "file.py:name or module:name, which gives the rewards to learn from", source=True
    )
    needs_info: list[str] = option(
        [], "The numbers of the environment's `info` that its argument `info` holds"
    )


@hookimpl
def orchestrator_plugins() -> list[WrapperPlugin]:
    return [
        WrapperPlugin(
            "frame_stack",
            f"{__package__}.frame_stack:FrameStack",
            FrameStackOptions,
            "Shows each agent its latest observations together",
        ),
        WrapperPlugin(
            "action_repeat",
            f"{__package__}.action_repeat:ActionRepeat",
            ActionRepeatOptions,
            "Holds each action for several of the environment's steps",
        ),
        WrapperPlugin(
            "resize",
            f"{__package__}.resize:Resize",
            ResizeOptions,
            "Makes images smaller, and grey if asked",
        ),
        WrapperPlugin(
            "entities",
            f"{__package__}.entities:RowsAsEntities",
            summary="Reads each row of an observation with two axes as an entity, for algo.attention",
        ),
        WrapperPlugin(
            "observation_noise",
            f"{__package__}.observation_noise:ObservationNoise",
            ObservationNoiseOptions,
            "Adds Gaussian noise to observations, in training and evaluation",
            carried=False,
        ),
        WrapperPlugin(
            "reward_shaping",
            f"{__package__}.reward_shaping:RewardShaping",
            RewardShapingOptions,
            "Learns from the rewards of your own function; metrics keep the environment's",
            carried=False,
        ),
    ]
