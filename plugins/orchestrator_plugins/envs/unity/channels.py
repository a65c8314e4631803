"""The side channels that come with the adapter."""

import zlib
from collections.abc import Mapping
from typing import Any, cast

from orchestrator import UserError, load_source
from orchestrator_plugins.envs.unity.options import UnityOptions, sampler_of
from orchestrator_plugins.envs.unity.side_channels import Message, Reduction, SideChannel, Unreadable


class Engine(SideChannel):
    id = "e951342c-4f7e-11ea-b238-784f4387d1f7"

    def __init__(self, options: UnityOptions) -> None:
        self._options = options

    def start(self) -> None:
        engine, time_scale = self._options.engine, float(self._options.time_scale)
        target, capture = (-1, 60) if time_scale > 1 else (None, None)
        settings: list[tuple[Any, ...]] = [
            (engine.width, engine.height),
            (engine.quality,),
            (time_scale,),
            (target if engine.target_frame_rate is None else engine.target_frame_rate,),
            (capture if engine.capture_frame_rate is None else engine.capture_frame_rate,),
        ]
        for kind, values in enumerate(settings):
            if None not in values:
                self.send(kind, *values)


class Parameters(SideChannel):
    id = "534c891e-810f-11ea-a9d0-822485860400"

    def __init__(self, parameters: Mapping[str, Any], seed: int) -> None:
        self._parameters, self._seed = parameters, seed

    def start(self) -> None:
        for name, value in self._parameters.items():
            kind, numbers = sampler_of(name, value)
            seed = zlib.crc32(name.encode(), self._seed) >> 1  # with one seed, all would draw alike
            if kind == "constant":
                self.send(name, 0, *numbers)
            elif kind == "ranges":
                self.send(name, 1, seed, 2, numbers)
            else:
                self.send(name, 1, seed, 0 if kind == "uniform" else 1, *numbers)


class Statistics(SideChannel):
    """What a scene gives to `Academy.Instance.StatsRecorder`."""

    id = "a1d8f7b7-cec8-50f9-b78b-d3e165a78520"

    def receive(self, message: Message) -> None:
        name, value = message.read(str), message.read(float)
        reductions: dict[int, Reduction] = {1: "last", 2: "sum"}  # a histogram gives its mean
        self.report(name, value, reductions.get(message.read(int), "mean"))


class Text(SideChannel):
    """The log lines that the Aimbot game sends, with `|` between their fields."""

    def __init__(self, key: str) -> None:
        self.id = key

    def receive(self, message: Message) -> None:
        match message.read(str).split("|"):
            case ["Warning", "Result", target, outcome, *_] if target:
                self._board.news.measure(f"rounds/{target}", 1, "sum")
                self._board.news.measure(f"win_rate/{target}", outcome == "Win", "mean")
            case ["Warning", "Result", *_]:
                raise Unreadable("a result needs a target and an outcome")
            case ["Warning", "Command", *_]:
                self.save()
            case ["Error", *fields]:
                self.warn(f"Unity reports an error: {'|'.join(fields)}")


def channels_for(options: UnityOptions, seed: int) -> list[SideChannel]:
    channels = [Engine(options), Parameters(options.parameters, seed), Statistics()]
    if options.text_channel:
        channels.append(Text(options.text_channel))
    return [*channels, *(_users_own(options.side_channels) if options.side_channels else [])]


def _users_own(source: str) -> list[SideChannel]:
    make = load_source(source)
    made = make() if callable(make) else None
    channels = list(made) if isinstance(made, list | tuple) else [made]
    if not all(isinstance(channel, SideChannel) for channel in channels):
        raise UserError(
            f"env.side_channels must name a subclass of orchestrator_plugins.envs.unity.SideChannel, or a "
            f"function that makes a list of them, as in FILE.py:NAME. {source} is neither."
        )
    return cast(list[SideChannel], channels)
