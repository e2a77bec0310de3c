"""A program that keeps running, so that Python can call its entries one after another."""

import json
import os
import select
import socket
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from partita.api.functions import keep_checkpoints, place_data
from partita.api.places import Data, FilePath, Place
from partita.api.results import Program, Run
from partita.api.tool import ERRORS, Value, follow, spell
from partita.errors import PartitaError

if TYPE_CHECKING:
    from numpy.typing import NDArray

POLL_SECONDS = 0.1


class Live:
    """What `start` gives. `step` counts the training steps so far, also those before a resume."""

    def __init__(self, words: list[str], run: Run, quiet: bool) -> None:
        self.run, self.step, self.logged_bytes = run, 0, 0
        # The folder is the user's alone, and so is the socket.
        address = Place(None, "socket")
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(os.fspath(address))
            listener.listen(1)
            threads = ThreadPoolExecutor(1)
            self.job = threads.submit(follow, *words, f"--caller={address.path}", quiet=quiet)
            threads.shutdown(wait=False)
            while not select.select([listener], [], [], POLL_SECONDS)[0]:
                if self.job.done():
                    self.fail()
            with listener.accept()[0] as connection:
                self.lines = connection.makefile("rw", encoding="utf-8")
        self.await_reply()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.lines.close()
        if (error := self.job.exception()) or kind:
            keep_checkpoints(self.run.place)
        if error and not kind:
            raise error

    def close(self) -> None:
        """Saves the run, and ends the program."""
        self.__exit__(None)

    def fail(self) -> None:
        raise self.job.exception() or PartitaError("the program has stopped")

    def await_reply(self) -> dict[str, Any]:
        if not (line := self.lines.readline()):
            self.fail()
        reply: dict[str, Any] = json.loads(line)
        self.step = reply.pop("step")
        if "error" in reply:
            raise ERRORS.get(reply["status"], PartitaError)(reply["error"])
        return reply

    def ask(self, entry: str, data: Data, flags: Mapping[str, Value]) -> dict[str, Any]:
        if self.lines.closed or self.job.done():
            self.fail()
        place = place_data(data, self.run.model)
        print(json.dumps([entry, *spell({**flags, "data": place})]), file=self.lines, flush=True)
        return self.await_reply()

    def train(self, batch: Data, **flags: Value) -> dict[str, Any]:
        """Takes one step on exactly one batch, and gives that step's metrics."""
        self.ask("train", batch, flags)
        with (self.run.path / "metrics.jsonl").open("rb") as log:
            log.seek(self.logged_bytes)
            metrics: dict[str, Any] = json.loads(log.readlines()[-1])
            self.logged_bytes = log.tell()
        return metrics

    def evaluate(self, data: Data, **flags: Value) -> dict[str, Any]:
        """Gives the `loss` and, for a classifier, the `accuracy`."""
        return self.ask("evaluate", data, flags)

    def outputs_of(
        self, entry: str, data: Data, flags: Mapping[str, Value]
    ) -> dict[str, "NDArray[Any]"]:
        # All ranks share the run's folder.
        answers = Run(Place(self.run.path / "latest"))
        self.ask(entry, data, {**flags, "out": answers.place})
        return answers.outputs

    def generate(self, prompts: Data, **flags: Value) -> dict[str, "NDArray[Any]"]:
        """Gives `tokens` and `logprobs`, from the weights as they are now."""
        return self.outputs_of("decode", prompts, flags)

    def infer(self, data: Data, **flags: Value) -> dict[str, "NDArray[Any]"]:
        return self.outputs_of("infer", data, flags)


def start(
    program: Program | FilePath,
    *,
    out: FilePath | None = None,
    launch: Mapping[str, Value] | None = None,
    quiet: bool = True,
    **flags: Value,
) -> Live:
    """Starts a program that waits for calls. The keywords are those of `run`. Use it in `with`."""
    run = Run(Place(out, "run"), program.model if isinstance(program, Program) else None)
    own = [os.fspath(Path(program).absolute()), *spell({**flags, "out": run.place})]
    return Live(["launch", *spell(launch or {}), *own], run, quiet)
