"""Runs a job to its end: restarts it when it fails, and lets it save when it is told to stop."""

import json
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from partita.errors import InputError, PartitaError
from partita.installation import ACTIVATE
from partita.launching.job import Job
from partita.launching.mpirun import mpirun_variables

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP)


def newest_step(out: Path | None) -> int:
    names = (
        (folder.name.removeprefix("checkpoint-") for folder in out.glob("checkpoint-*"))
        if out
        else ()
    )
    return max((int(name) for name in names if name.isdecimal()), default=0)


def failure_time(out: Path | None) -> int | None:
    """When the status file was written, if it says that the job has failed."""
    if out is None:
        return None
    path = out / "status.json"
    try:
        return (
            path.stat().st_mtime_ns if json.loads(path.read_text())["state"] == "failed" else None
        )
    except (OSError, ValueError, KeyError):
        return None


def await_end(
    mpirun: subprocess.Popen[bytes], out: Path | None, earlier: int | None, grace: float = 10
) -> int:
    """After its ranks have given up on a lost host, mpirun waits on until TCP does too."""
    while failure_time(out) in (None, earlier):
        with suppress(subprocess.TimeoutExpired):
            return mpirun.wait(1)
    for end in (mpirun.terminate, mpirun.kill):
        with suppress(subprocess.TimeoutExpired):
            return mpirun.wait(grace)
        end()
    return mpirun.wait()


class Supervisor:
    def __init__(self, job: Job, command: list[str], note: Callable[[str], None]) -> None:
        self.job, self.command, self.note = job, command, note
        self.child: subprocess.Popen[bytes] | None = None
        self.stop_requests = 0

    def request_stop(self, number: int, frame: object) -> None:
        self.stop_requests += 1
        self.pass_stop_on()

    def pass_stop_on(self) -> None:
        """mpirun hands SIGUSR1 to the ranks, which save. On SIGTERM it kills them."""
        if self.child is not None and self.stop_requests > 0:
            self.child.send_signal(signal.SIGUSR1 if self.stop_requests == 1 else signal.SIGTERM)

    def attempt(self) -> int:
        earlier = failure_time(self.job.out)
        try:
            # In a session of its own, mpirun does not get the terminal's Ctrl-C.
            self.child = subprocess.Popen(
                self.command,
                env=mpirun_variables(self.job),
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )
        except FileNotFoundError as error:
            raise PartitaError("mpirun is not on the PATH", ACTIVATE) from error
        self.pass_stop_on()
        return await_end(self.child, self.job.out, earlier)

    def pause(self) -> None:
        end = time.monotonic() + self.job.restart_delay
        while time.monotonic() < end and not self.stop_requests:
            time.sleep(0.05)

    def run_to_end(self) -> int:
        """A new checkpoint renews the restarts, so only a job that is stuck runs out of them."""
        used, saved = 0, newest_step(self.job.out)
        while (status := self.attempt()) not in (0, InputError.exit_status):
            if (step := newest_step(self.job.out)) > saved:
                used, saved = 0, step
            if self.stop_requests or used == self.job.restarts:
                if used and not self.stop_requests:
                    self.note(f"giving up: {used} restart{'s' * (used > 1)} brought no checkpoint")
                return PartitaError.exit_status
            used += 1
            start = f"step {saved}" if saved else "the start"
            self.note(f"the job failed; restart {used} of {self.job.restarts}, from {start}")
            self.pause()
            if self.stop_requests:
                return PartitaError.exit_status
        return status

    def run(self) -> int:
        """Returns 0, 1 or 2, as an executable does."""
        # nohup ignores SIGHUP, and means it.
        caught = [number for number in STOP_SIGNALS if not is_ignored_hangup(number)]
        before = {number: signal.signal(number, self.request_stop) for number in caught}
        try:
            return self.run_to_end()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def is_ignored_hangup(number: int) -> bool:
    return number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
