"""Side channels: typed messages that travel beside the steps."""

import math
import re
import struct
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Literal, TypeVar, cast

import numpy as np

from orchestrator import EnvContext, UserError

Value = str | bool | int | float | Sequence[float]
Reduction = Literal["mean", "sum", "last"]
T = TypeVar("T")

MAX_METRICS = 200
MAX_WARNINGS = 100
_MAX_NAME, _MAX_TEXT = 200, 1000
_FORMATS: dict[type, str] = {bool: "<?", int: "<i", float: "<f"}
_FRAME_HEADER = struct.Struct("<16si")


class Unreadable(ValueError):
    """A message does not hold what its channel expects. That costs a warning, and training goes on."""


class Message:
    """One message from Unity, whose values are read in the order in which they were written."""

    def __init__(self, data: bytes) -> None:
        self.data, self._at = data, 0

    def read(self, kind: type[T]) -> T:
        """The next value: a `str`, `bool`, `int`, `float`, or `list` of floats."""
        if kind is str:
            return cast(T, self._take(self.read(int)).decode(errors="replace"))
        if kind is list:
            return cast(T, np.frombuffer(self._take(4 * self.read(int)), "<f4").tolist())
        if kind not in _FORMATS:
            raise TypeError(f"a message holds str, bool, int, float or list, not {kind!r}")
        return struct.unpack(_FORMATS[kind], self._take(struct.calcsize(_FORMATS[kind])))[0]

    def _take(self, size: int) -> bytes:
        if not 0 <= size <= len(self.data) - self._at:
            raise Unreadable("it ends too early")
        self._at += size
        return self.data[self._at - size : self._at]


def _packed(value: Any) -> bytes:
    if isinstance(value, str):
        if not value.isascii():
            raise ValueError(f"Unity reads only ASCII text, which {value!r} is not")
        return _packed(len(value)) + value.encode()
    if isinstance(value, list | tuple | np.ndarray):
        return _packed(len(value)) + b"".join(_packed(float(item)) for item in value)
    for accepted, kind in ((bool | np.bool_, bool), (Integral, int), (Real, float)):
        if isinstance(value, accepted):
            try:
                return struct.pack(_FORMATS[kind], value)
            except (struct.error, OverflowError):
                raise ValueError(f"{value} does not fit in 32 bits") from None
    raise TypeError(f"a message holds str, bool, int, float or a list of floats, not {value!r}")


@dataclass
class News:
    """What the players of one environment have to tell the run."""

    show: Callable[[str], None]
    measures: list[tuple[str, float, Reduction]] = field(default_factory=list)
    save: bool = False
    _names: set[str] = field(default_factory=set)
    _warned: dict[bool, set[str]] = field(default_factory=lambda: {True: set(), False: set()})

    def warn(self, text: str, from_channel: bool = False) -> None:
        """Shows each text once. A channel that floods the log cannot drown the adapter's own warnings."""
        text, earlier = printable(text[:_MAX_TEXT]), self._warned[from_channel]
        if text not in earlier and len(earlier) < MAX_WARNINGS:
            earlier.add(text)
            self.show(text if len(earlier) < MAX_WARNINGS else f"{text} (No more such warnings are shown.)")

    def measure(self, name: str, value: float, reduction: Reduction) -> None:
        if not math.isfinite(value):
            return
        name = re.sub(r"[^\w/-]+", "_", name[:_MAX_NAME])
        if name in self._names or len(self._names) < MAX_METRICS:
            self._names.add(name)
            self.measures.append((name, float(value), reduction))
        else:
            self.warn(f"Unity reports more than {MAX_METRICS} statistics. The later names are dropped.")


def printable(text: str) -> str:
    """Without the control characters, which a terminal would obey."""
    return "".join(letter if letter.isprintable() or letter == "\n" else " " for letter in text)


class SideChannel:
    """The Python end of a side channel. Each player has an instance of its own."""

    id: str | uuid.UUID
    """The UUID of the C# end."""
    context: EnvContext
    """Set before `start`. Its `purpose` tells training from evaluation."""
    _board: "Switchboard"

    def start(self) -> None:
        """Called once. What it sends arrives with the first reset."""

    def step(self) -> None:
        """Called before each step. What it sends arrives with that step's actions."""

    def receive(self, message: Message) -> None:
        """Called with each message from Unity."""

    def send(self, *values: Value) -> None:
        """Queues one message. Each value is written as its Python type says."""
        payload = b"".join(map(_packed, values))
        self._board.outgoing += _FRAME_HEADER.pack(_id_of(self).bytes_le, len(payload)) + payload

    def report(self, name: str, value: float, reduction: Reduction = "mean") -> None:
        """Adds a value to the metric `train/stats/NAME` or `eval/stats/NAME`."""
        if reduction not in ("mean", "sum", "last"):
            raise ValueError(f"the reduction must be mean, sum or last, not {reduction!r}")
        self._board.news.measure(f"stats/{name}", value, reduction)

    def save(self) -> None:
        """Asks a training run for a checkpoint."""
        self._board.news.save = True

    def warn(self, text: str) -> None:
        """Shows and logs a text, once."""
        self._board.news.warn(text, from_channel=True)


def _id_of(channel: SideChannel) -> uuid.UUID:
    try:
        return uuid.UUID(str(getattr(channel, "id", None)))
    except ValueError:
        raise UserError(f"The side channel {type(channel).__name__} needs an `id` that is a UUID.") from None


class Switchboard:
    """One player's channels."""

    def __init__(self, channels: Iterable[SideChannel], context: EnvContext, news: News) -> None:
        self.news, self.outgoing = news, bytearray()
        self._channels: dict[uuid.UUID, SideChannel] = {}
        for channel in channels:
            if (key := _id_of(channel)) in self._channels:
                raise UserError(f"Two side channels have the id {key}.")
            self._channels[key] = channel
            channel._board, channel.context = self, context
            channel.start()

    def step(self) -> None:
        for channel in self._channels.values():
            channel.step()

    def collect(self) -> bytes:
        frames, self.outgoing = bytes(self.outgoing), bytearray()
        return frames

    def deliver(self, frames: bytes) -> None:
        at = 0
        while at < len(frames):
            start, size = at + _FRAME_HEADER.size, -1
            if start <= len(frames):
                key, size = _FRAME_HEADER.unpack_from(frames, at)
            if not 0 <= size <= len(frames) - start:
                self.news.warn("Unity's side channel data is cut short. The rest of it is skipped.")
                return
            at = start + size
            self._deliver(uuid.UUID(bytes_le=key), frames[start:at])

    def _deliver(self, key: uuid.UUID, payload: bytes) -> None:
        if (channel := self._channels.get(key)) is None:
            self.news.warn(
                f"Nothing reads Unity's side channel {key}. If it sends Aimbot-style text, add "
                f"env.text_channel={key}; for anything else there is env.side_channels.",
                from_channel=True,
            )
            return
        try:
            channel.receive(Message(payload))
        except Unreadable as error:
            channel.warn(f"A message on the side channel {key} is skipped, as {error}.")
