"""Sends a run's figures, and nothing else, to a tracker. Its client's own settings say where."""

import json
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from partita.errors import PartitaError, summarize
from partita.files import write_file
from partita.watching.logs import LOGS, read_log

PAUSE_SECONDS = 10


class Tracker:
    """A file in the run's folder remembers what was sent, so that a resumed run stays one run."""

    name: str

    def __init__(self, run: Path) -> None:
        self.run, self.path = run, run / f"{self.name}.json"
        self.sent: dict[str, Any] = json.loads(self.path.read_text()) if self.path.exists() else {}
        try:
            self.sent["id"] = self.open("/".join(run.resolve().parts[-2:]), self.sent.get("id"))
        except ModuleNotFoundError:
            raise
        except Exception as error:
            raise PartitaError(f"{self.name} cannot be reached: {summarize(error)}") from error

    def open(self, title: str, known: str | None) -> str:
        raise NotImplementedError

    def send(self, step: int, figures: dict[str, float]) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def catch_up(self) -> None:
        """A tracker that fails never ends the training."""
        lines = [
            (step, kind, figures)
            for kind in LOGS
            for step, figures in read_log(self.run, kind, self.sent.get(kind, -1))
        ]
        try:
            for step, kind, figures in sorted(lines, key=lambda line: line[0]):
                self.send(step, figures)
                self.sent[kind] = step
        except Exception as error:
            print(f"warning: {self.name} is behind: {summarize(error)}", file=sys.stderr)
        finally:
            write_file(self.path, json.dumps(self.sent).encode(), [])


class WeightsAndBiases(Tracker):
    name = "wandb"

    def open(self, title: str, known: str | None) -> str:
        import wandb

        settings = wandb.Settings(
            console="off",
            disable_git=True,
            save_code=False,
            x_disable_meta=True,
            x_save_requirements=False,
        )
        self.own = wandb.init(name=title, id=known, resume="allow", dir=self.run, settings=settings)
        return str(self.own.id)

    def send(self, step: int, figures: dict[str, float]) -> None:
        self.own.log(figures, step=step)

    def close(self) -> None:
        self.own.finish()


class MlFlow(Tracker):
    name = "mlflow"

    def open(self, title: str, known: str | None) -> str:
        import mlflow

        self.client = mlflow
        return str(mlflow.start_run(known, run_name=title).info.run_id)

    def send(self, step: int, figures: dict[str, float]) -> None:
        self.client.log_metrics(figures, step, run_id=self.sent["id"])

    def close(self) -> None:
        self.client.end_run()


TRACKERS: dict[str, type[Tracker]] = {kind.name: kind for kind in (WeightsAndBiases, MlFlow)}


@contextmanager
def tracking(run: Path, names: Sequence[str]) -> Iterator[None]:
    """Keeps these trackers up to date while the block runs, and after it."""
    with ExitStack() as opened:
        trackers = [
            opened.enter_context(closing(TRACKERS[name](run))) for name in dict.fromkeys(names)
        ]
        is_over = threading.Event()

        def follow() -> None:
            is_last = False
            while not is_last:
                is_last = is_over.wait(PAUSE_SECONDS)
                for tracker in trackers:
                    tracker.catch_up()

        (thread := threading.Thread(target=follow)).start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()
