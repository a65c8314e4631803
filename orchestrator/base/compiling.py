"""The decorator for compiled loops."""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compiles on first use. numba caches beside the source or, if that is read-only, in the user's cache."""
    from numba import njit  # half a second, which runs without kernels are spared

    try:
        return njit(cache=True, error_model="numpy")(function)
    except RuntimeError:  # neither can be written, so each process compiles for itself
        return njit(error_model="numpy")(function)
