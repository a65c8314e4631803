"""Compressed observations. Each function raises ValueError for data that does not fit."""

from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import JpegImagePlugin, PngImagePlugin

Array = NDArray[Any]

_PNG = b"\x89PNG\r\n\x1a\n"
_MAX_PLANES_PER_CHANNEL = 9  # grey takes 3; a stack may pad each of its pictures


def png_size(data: bytes) -> tuple[int, int]:
    """The height and width that the first header states."""
    return int.from_bytes(data[20:24]), int.from_bytes(data[16:20])


def decode_pngs(data: bytes, height: int, width: int, channels: int, mapping: Sequence[int]) -> Array:
    """float32 `[height, width, channels]` in 0..1, from RGB files that follow each other.

    Entry i of a mapping is the channel of colour plane i, or -1 for none. Shared channels are averaged.
    """
    files = list(_split(data))
    if not files or 3 * len(files) > _MAX_PLANES_PER_CHANNEL * channels:
        raise ValueError(f"it has {len(files)} PNG files for {channels} channels")
    planes = np.concatenate([decode_picture(file, height, width) for file in files], axis=2)
    if mapping:
        targets = np.array(mapping)
        if len(targets) != planes.shape[2] or set(mapping) - {-1} != set(range(channels)):
            raise ValueError(f"its channel mapping does not fit {len(files)} PNG files and its shape")
        return np.stack([planes[..., targets == channel].mean(2) for channel in range(channels)], axis=2)
    if channels == 1:
        return planes[..., :3].mean(2, keepdims=True)
    if planes.shape[2] < channels:
        raise ValueError(f"it has {planes.shape[2]} colour planes for {channels} channels")
    return planes[..., :channels]


def decode_picture(data: bytes, height: int, width: int) -> Array:
    """float32 `[height, width, 3]` in 0..1, from one PNG or JPEG file."""
    reader = PngImagePlugin.PngImageFile if data.startswith(_PNG) else JpegImagePlugin.JpegImageFile
    try:
        with reader(BytesIO(data)) as picture:
            # Before any pixel is unpacked, so that a small file cannot fill the memory.
            if picture.size != (width, height):
                raise ValueError(f"it is {picture.width} x {picture.height}, not {width} x {height}")
            pixels = np.asarray(picture.convert("RGB"))
    except Exception as error:  # Pillow has no one kind for damaged files
        raise ValueError(f"its picture cannot be read ({error})") from error
    return pixels.astype(np.float32) / np.float32(255)


def _split(data: bytes) -> Iterator[bytes]:
    """Goes from chunk to chunk, as the bytes of a header or an end may also occur among the pixels."""
    start = 0
    while start < len(data):
        if not data.startswith(_PNG, start):
            raise ValueError("it is not PNG")
        end, kind = start + len(_PNG), b""
        while kind != b"IEND":
            kind, end = data[end + 4 : end + 8], end + 12 + int.from_bytes(data[end : end + 4])
            if end > len(data):
                raise ValueError("its PNG is cut short")
        yield data[start:end]
        start = end
