"""Where videos and recordings go. They appear whole, and replace only a file that the user named."""

import errno
import itertools
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from orchestrator.base.errors import UserError


def named_file(text: str, flag: str, suffixes: Sequence[str]) -> Path:
    path = Path(text).expanduser().absolute()
    if os.path.isdir(path):  # noqa: PTH112 - never raises
        raise UserError(f"{flag} needs a file, but {text} is a folder.")
    if path.suffix.lower() not in suffixes:
        raise UserError(f"{flag} needs a name that ends in {' or '.join(suffixes)}, not {text!r}.")
    return path


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A path to write, in a scratch folder beside `path`. What is not moved out of it is removed."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent)
    except OSError as error:
        raise UserError(f"Cannot write in {path.parent}: {error.strerror}.") from error
    with scratch as folder:
        draft = Path(folder, path.name)
        try:
            draft.touch()
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror}.") from error
        try:
            yield draft
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise UserError(f"The disk has no room for {path}. Free some, or play less.") from error
            raise


def claim_free_name(path: Path) -> Path:
    """Makes `path` as an empty file or, if that is taken, the first free of `NAME-2`, `NAME-3` and so on."""
    candidate, numbers = path, itertools.count(2)
    while True:
        try:
            candidate.touch(exist_ok=False)
        except FileExistsError:
            candidate = path.with_stem(f"{path.stem}-{next(numbers)}")
        else:
            return candidate
