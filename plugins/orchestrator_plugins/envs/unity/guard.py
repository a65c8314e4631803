"""As a script: kills a player when the run that started it is gone, even if that was killed outright."""

import os
import signal
import subprocess
import sys
from contextlib import suppress


def kill_with_children(pid: int) -> None:
    """The process leads a group of its own."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)
    else:
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
            os.killpg(pid, signal.SIGKILL)


if __name__ == "__main__":
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"):
        if number := getattr(signal, name, None):
            signal.signal(number, signal.SIG_IGN)
    sys.stdin.read()  # the run holds the other end, and never writes
    kill_with_children(int(sys.argv[1]))
