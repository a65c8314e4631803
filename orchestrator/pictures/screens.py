"""Where frames go: a GIF, an MP4 or a window. Each holds one frame at a time, however long the episode."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Generator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from PIL import GifImagePlugin, Image

from orchestrator.base.errors import UserError
from orchestrator.contracts.spec import Array

_UNCHANGED = 255  # the palette index of a GIF's transparent pixels
_KEEP_LAST_FRAME = 1  # a GIF's disposal method


class WindowClosed(Exception):
    pass


class Screen(ABC):
    def __init__(self, fps: float) -> None:
        self.frames, self._fps = 0, fps

    def show(self, frame: Array) -> None:
        """Later frames are scaled to the size of the first."""
        if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3 or not frame.size:
            raise UserError(
                f"A picture must be uint8 [height, width, 3], but the environment's is "
                f"{frame.dtype} {list(frame.shape)}."
            )
        size = frame.shape[1], frame.shape[0]
        if not self.frames:
            self._size = size
            self._open()
        elif size != self._size:
            frame = np.asarray(Image.fromarray(frame).resize(self._size))
        self._add(np.ascontiguousarray(frame))
        self.frames += 1

    @abstractmethod
    def _open(self) -> None: ...

    @abstractmethod
    def _add(self, frame: Array) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


def video(path: Path, fps: float) -> Screen:
    return Mp4(path, fps) if path.suffix.lower() == ".mp4" else Gif(path, fps)


class Gif(Screen):
    """Pillow's `save_all` keeps every frame in memory. This writes each at once, and only what changed."""

    def __init__(self, path: Path, fps: float) -> None:
        super().__init__(fps)
        self._file = path.open("wb")
        self._last: Array | None = None

    def _open(self) -> None:
        header, _ = GifImagePlugin.getheader(Image.new("P", self._size), info={"loop": 0})
        self._file.writelines(header)

    def _add(self, frame: Array) -> None:
        changed = np.ones(frame.shape[:2], bool) if self._last is None else (frame != self._last).any(axis=2)
        changed[0, 0] |= not changed.any()  # a frame cannot be empty
        self._last = frame.copy()
        colours = Image.fromarray(frame[changed][None]).quantize(_UNCHANGED)
        indices = np.full(changed.shape, _UNCHANGED, np.uint8)
        indices[changed] = np.asarray(colours)[0]
        rows, columns = np.flatnonzero(changed.any(axis=1)), np.flatnonzero(changed.any(axis=0))
        patch = Image.fromarray(indices[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1])
        patch.putpalette(bytes(colours.getpalette() or ()).ljust(3 * 256, b"\0"))
        # A GIF counts hundredths of a second, and rounding each frame alone would drift.
        start, end = (round(100 * count / self._fps) for count in (self.frames, self.frames + 1))
        chunks = GifImagePlugin.getdata(
            patch,
            (int(columns[0]), int(rows[0])),
            duration=10 * (end - start),
            transparency=_UNCHANGED,
            disposal=_KEEP_LAST_FRAME,
            include_color_table=True,
        )
        self._file.writelines(chunks)
        chunks.clear()  # the list belongs to a class, which lives until the next full collection

    def close(self) -> None:
        with self._file:
            self._file.write(b";")


class Mp4(Screen):
    def __init__(self, path: Path, fps: float) -> None:
        super().__init__(fps)
        self._ffmpeg = _extra("imageio_ffmpeg", "An MP4", "imageio-ffmpeg", "video")
        self._path = path.absolute()
        self._writer: Generator[None, Array | None, None] | None = None

    def _open(self) -> None:
        # Players want even sides, and browsers the index at the front.
        options = ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-movflags", "+faststart"]
        self._writer = writer = self._ffmpeg.write_frames(
            str(self._path),
            self._size,
            fps=self._fps,
            quality=6,
            macro_block_size=1,
            ffmpeg_log_level="error",
            output_params=options,
        )
        next(writer)

    def _add(self, frame: Array) -> None:
        assert self._writer
        self._writer.send(frame)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
            if not self._path.exists() or not self._path.stat().st_size:
                raise OSError("ffmpeg wrote no video")


class Window(Screen):
    """`show` waits until the frame is due, and raises WindowClosed on Escape or the close button."""

    def __init__(self, title: str, fps: float) -> None:
        super().__init__(fps)
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        self._pygame = pygame = _extra("pygame", "A window", "pygame-ce", "window")
        self._title, self._due, driver = title, 0.0, None
        with suppress(pygame.error):
            pygame.display.init()
            driver = pygame.display.get_driver()
        # With no display, SDL falls back on drivers that show nothing.
        if not driver or (driver in ("offscreen", "dummy") and driver != os.environ.get("SDL_VIDEODRIVER")):
            self.close()
            raise UserError("There is no display to open a window on. A GIF or an MP4 needs none.")

    def _open(self) -> None:
        self._pygame.display.set_caption(self._title)
        self._surface = self._pygame.display.set_mode(self._size)

    def _add(self, frame: Array) -> None:
        pygame = self._pygame
        self._surface.blit(pygame.image.frombuffer(frame.tobytes(), self._size, "RGB"), (0, 0))
        self._wait()
        pygame.display.flip()
        self._due = time.monotonic() + 1 / self._fps

    def _wait(self) -> None:
        pygame = self._pygame
        while True:
            for event in pygame.event.get():
                if event.type == pygame.QUIT or (
                    event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE
                ):
                    self._due = 0.0
                    raise WindowClosed
            if (left := self._due - time.monotonic()) <= 0:
                return
            time.sleep(min(left, 0.02))

    def close(self) -> None:
        if self.frames and self._pygame.display.get_init():
            with suppress(WindowClosed):
                self._wait()  # the last frame gets its time too
        self._pygame.display.quit()


def _extra(module: str, what: str, package: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise UserError(
            f"{what} needs the extra `{extra}`, which a GIF does not. Install it with: pip install {package}"
        ) from error
