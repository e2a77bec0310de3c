"""Runs commands under time limits, and keeps their logs and outcomes in one archive."""

import contextlib
import io
import json
import os
import re
import shlex
import signal
import subprocess
import tarfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from traceback import format_exc

MOST_LOG_BYTES = 200_000
POLL_SECONDS = 0.05


class Failure(Exception):
    """Ends one check, and no other."""


class Skipped(Exception):
    """The machine lacks a tool that one check needs."""


def kill_session(leader: int) -> None:
    """Ninja and mpirun give each child a process group of its own, but leave it in the session."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(ProcessLookupError):
            if os.getsid(int(entry.name)) == leader:
                os.kill(int(entry.name), signal.SIGKILL)


def read_clipped(path: Path) -> bytes:
    """The file, or its start and its end if it is long."""
    excess = path.stat().st_size - MOST_LOG_BYTES
    with path.open("rb") as file:
        if excess <= 0:
            return file.read(MOST_LOG_BYTES)
        start = file.read(MOST_LOG_BYTES // 2)
        file.seek(excess, os.SEEK_CUR)
        return start + f"\n[{excess} bytes left out]\n".encode() + file.read(MOST_LOG_BYTES // 2)


def gist(log: str) -> str:
    """The first line that reports an error, or else the last line."""
    # CMake gives its reason on the next line.
    log = re.sub(r"CMake Error.*:\n *", "CMake error: ", log)
    lines = [line.strip() for line in log.splitlines() if re.search(r"\w", line)]
    errors = (line for line in lines if re.search(r"\berror\b.*:|Error:|^FAILED +rank", line))
    return next(errors, lines[-1] if lines else "no output")[:240]


class Runner:
    """Its methods may be called from several threads."""

    def __init__(self, logs: Path, archive: Path, seconds: float) -> None:
        self.logs, self.archive = logs, archive
        self.start = time.monotonic()
        self.deadline = self.start + seconds
        self.outcomes: dict[str, str] = {}
        self.figures: dict[str, dict[str, float]] = {}
        self.lock = threading.Lock()
        logs.mkdir(parents=True)

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def stop(self) -> None:
        """Ends the commands that are running, and lets no other start."""
        self.deadline = self.start

    def run(
        self,
        name: str,
        command: Sequence[object],
        seconds: float,
        variables: Mapping[str, str] | None = None,
        until: Callable[[], bool] = lambda: False,
    ) -> str:
        """Returns what the command printed once it has succeeded, or once `until` holds."""
        if self.seconds_left() <= 0:
            raise Failure("no time was left")
        words, log = [str(word) for word in command], self.logs / f"{name}.log"
        header = f"$ {shlex.join(words)}\n"
        log.write_text(header)
        with log.open("a") as file:
            try:
                child = subprocess.Popen(
                    words,
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=file,
                    env={**os.environ, **(variables or {})},
                    start_new_session=True,
                )
            except OSError as error:
                raise Failure(f"cannot start {words[0]}: {error.strerror}") from error
        try:
            problem = self.watch(child, seconds, until)
        finally:
            kill_session(child.pid)
            # A process that is stuck in the driver may outlast even a kill.
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(5)
        printed = read_clipped(log).decode(errors="replace").removeprefix(header)
        if problem:
            raise Failure(f"{problem}: {gist(printed)}")
        return printed

    def watch(
        self, child: subprocess.Popen[bytes], seconds: float, until: Callable[[], bool]
    ) -> str | None:
        """Returns what went wrong, if anything did."""
        limit = time.monotonic() + seconds
        while (status := child.poll()) is None:
            if until():
                return None
            if self.seconds_left() <= 0:
                return "the check ran out of time"
            if time.monotonic() > limit:
                return f"killed after {seconds:.0f} s"
            time.sleep(POLL_SECONDS)
        if status < 0:
            return str(signal.strsignal(-status))
        return f"exit status {status}" if status else None

    @contextlib.contextmanager
    def check(self, name: str) -> Iterator[list[str]]:
        """Records how the block ends, with the remarks that it adds, and lets no error out."""
        remarks: list[str] = []
        try:
            yield remarks
        except Skipped as reason:
            self.record(name, f"skipped: {reason}")
        except Failure as reason:
            self.record(name, f"FAILED: {reason}")
        except Exception as error:
            (self.logs / f"{name}.traceback").write_text(format_exc())
            self.record(name, f"FAILED: {error!r}")
        else:
            self.record(name, f"ok: {'; '.join(remarks)}" if remarks else "ok")

    def passed(self, name: str) -> bool:
        return self.outcomes.get(name, "").startswith("ok")

    def failures(self) -> list[str]:
        return [name for name, outcome in self.outcomes.items() if outcome.startswith("FAILED")]

    def record(self, name: str, outcome: str) -> None:
        with self.lock:
            self.outcomes[name] = outcome
            print(f"{time.monotonic() - self.start:4.0f} s  {name:30} {outcome}", flush=True)
            self.write_archive()

    def write_archive(self) -> None:
        """It is replaced whole after each outcome, so even a killed check leaves a sound one."""
        report = {"version": 1, "outcomes": self.outcomes, "figures": self.figures}
        files = {"report.json": json.dumps(report, indent=1).encode()}
        files |= {path.name: read_clipped(path) for path in sorted(self.logs.iterdir())}
        draft = self.archive.with_name(f"{self.archive.name}.partial")
        with tarfile.open(draft, "w:gz", compresslevel=6) as archive:
            for name, data in files.items():
                member = tarfile.TarInfo(f"results/{name}")
                member.size, member.mtime = len(data), int(time.time())
                archive.addfile(member, io.BytesIO(data))
        draft.replace(self.archive)
