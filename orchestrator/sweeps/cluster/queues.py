"""The two places that submitit sends jobs to: Slurm, and processes on this machine.

Each job carries a tag made from its run's path. Jobs are found by asking the queue for those tags, so no
list of job ids can be lost in a crash or be wrong.
"""

import getpass
import os
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf  # type: ignore[import-untyped]
from submitit import AutoExecutor

from orchestrator.base.errors import UserError
from orchestrator.base.machine import cpu_allowance, visible_gpus
from orchestrator.sweeps.cluster.options import PREFIX

_COMMAND_SECONDS = 60
_LOCAL_CONTROLLER = ["-m", "submitit.local._local"]


class Queue(ABC):
    default_jobs: int
    poll_seconds: float

    @abstractmethod
    def executor(self, folder: Path, tag: str) -> AutoExecutor:
        """`folder`, for the job's files, has a name that ends in `.TAG`."""

    @abstractmethod
    def jobs(self) -> dict[str, str]:
        """The ids of this user's queued and running jobs, by tag. Raises UserError if it cannot tell."""

    @abstractmethod
    def cancel(self, ids: Collection[str]) -> None: ...

    def gpus_for(self, device: str, busy: Sequence[str]) -> list[str] | None:
        """The GPUs that a job should see, given those of the other jobs. None leaves it to the queue."""
        return None


class SlurmQueue(Queue):
    poll_seconds = 10.0  # a cluster's controller serves everyone; jobs that end normally are seen sooner

    def __init__(self, options: dict[str, Any]) -> None:
        if options["signal_delay_s"] >= 60 * options["timeout_min"]:
            raise UserError(
                f"A job would be told to stop as soon as it starts: {PREFIX}timeout_min "
                f"({options['timeout_min']} min) must be longer than {PREFIX}signal_delay_s "
                f"({options['signal_delay_s']} s)."
            )
        if options["array_parallelism"] < 1:
            raise UserError(f"{PREFIX}array_parallelism must be at least 1.")
        if missing := [name for name in ("sbatch", "srun", "squeue", "scancel") if not shutil.which(name)]:
            raise UserError(
                f"Slurm's {missing[0]} is not on PATH. Start the sweep on the cluster's login node, "
                "or try it here with hydra/launcher=submitit_local."
            )
        self.default_jobs = options["array_parallelism"]
        flags = {"requeue": True, **options["additional_parameters"]}
        flags = {flag: value for flag, value in flags.items() if value is not False}
        if {"job-name", "job_name"} & flags.keys():
            raise UserError(f"Name the jobs with {PREFIX}name, not in additional_parameters.")
        self._options = {**options, "additional_parameters": flags}
        script = self.executor(Path.cwd(), "check")._executor._make_submission_file_text("true", "")  # type: ignore[attr-defined]
        _slurm("sbatch", "--test-only", script=script)

    def executor(self, folder: Path, tag: str) -> AutoExecutor:
        options = {key: value for key, value in self._options.items() if value is not None}
        options["name"] += f".{tag}"
        executor = AutoExecutor(folder, "slurm", slurm_max_num_timeout=options.pop("max_num_timeout"))
        shared = BaseQueueConf.__dataclass_fields__
        executor.update_parameters(**{k if k in shared else f"slurm_{k}": v for k, v in options.items()})
        return executor

    def jobs(self) -> dict[str, str]:
        listed = _slurm("squeue", "--all", "--noheader", f"--user={getpass.getuser()}", "--format=%i %j")
        return {line.rpartition(".")[2].strip(): line.split()[0] for line in listed.splitlines() if line}

    def cancel(self, ids: Collection[str]) -> None:
        _slurm("scancel", *ids)


class LocalQueue(Queue):
    poll_seconds = 1.0

    def __init__(self, options: dict[str, Any]) -> None:
        if os.name != "posix":
            raise UserError("hydra/launcher=submitit_local needs Linux or macOS. Leave the launcher out.")
        if options["timeout_min"] < 1:
            raise UserError(f"{PREFIX}timeout_min must be at least 1.")
        self.default_jobs = cpu_allowance()
        self._options = {key: value for key, value in options.items() if value is not None}

    def executor(self, folder: Path, tag: str) -> AutoExecutor:
        executor = AutoExecutor(folder, "local", local_max_num_timeout=5)  # its controller allows no more
        executor.update_parameters(**self._options)
        return executor

    def gpus_for(self, device: str, busy: Sequence[str]) -> list[str] | None:
        """submitit would show a job no GPU, or the machine's first, whichever the user may use."""
        wanted = self._options.get("gpus_per_node")
        if device == "cpu" and not wanted:
            return None
        return sorted(visible_gpus(), key=busy.count)[: wanted or 1] if ":" not in device else visible_gpus()

    def jobs(self) -> dict[str, str]:
        commands = {process.pid: process.info["cmdline"] for process in psutil.process_iter(["cmdline"])}
        return {
            words[-1].rpartition(".")[2]: str(pid)
            for pid, words in commands.items()
            if words and words[-3:-1] == _LOCAL_CONTROLLER
        }

    def cancel(self, ids: Collection[str]) -> None:
        for pid in ids:
            with suppress(psutil.Error):
                psutil.Process(int(pid)).terminate()  # the controller passes it on


def _slurm(*command: str, script: str = "") -> str:
    # These variables are filters, which could hide a job that is still alive.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = subprocess.run(
            command,
            input=script,
            capture_output=True,
            errors="replace",
            env=environment,
            timeout=_COMMAND_SECONDS,
            start_new_session=True,  # out of reach of Ctrl-C
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UserError(f"Slurm does not answer: {error}") from error
    if done.returncode:
        raise UserError(f"Slurm's {command[0]} refused: {done.stderr.strip()}")
    return done.stdout
