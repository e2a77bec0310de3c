"""`partita launch` and `partita doctor`, and the hand-over to Python that they go through."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from commands import PATIENCE_SECONDS, Training, needs_cuda, partita, partita_json, run
from reference import SGD, assert_same_training

from partita.errors import InputError
from partita.launching.hosts import place_ranks, read_host_file
from partita.launching.job import Job
from partita.launching.mpirun import local_flags
from partita.launching.supervising import await_end, failure_time

FOREVER = ["--steps", 10**9, "--save-every", 0]
ACCOUNT = ["--image", "image", "--role", "role", "--s3", "s3://b/j/", "--instance-type", "t"]


@pytest.fixture(scope="module")
def built(make_job):
    job = make_job("regressor")
    return job.compile_training("dp=2"), job.data


@pytest.fixture
def command(built, tmp_path, monkeypatch):
    """A program of two ranks and its data, in the current folder."""
    monkeypatch.chdir(tmp_path)
    Path("train").symlink_to(built[0].path)
    Path("data").symlink_to(built[1])
    return ["./train", "--data", "data", "--out", "run"]


@contextmanager
def started(*words):
    with subprocess.Popen([*map(str, words)], stdout=subprocess.DEVNULL) as child:
        try:
            yield child
        finally:
            child.terminate()


def wait_for(child, condition):
    end = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert child.poll() is None and time.monotonic() < end
        time.sleep(0.02)


def has_trained(folder="run"):
    return Path(folder, "metrics.jsonl").exists() and Path(folder, "metrics.jsonl").stat().st_size


def state(folder="run"):
    return json.loads(Path(folder, "status.json").read_text())["state"]


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for path in lists for child in path.read_text().split()]


def write_script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def write_described(path, **facts):
    """Like a program for two GPUs and a server, which says what it was started as."""
    usual = {"version": 1, "target": "cuda", "workers": 2, "servers": 1}
    description = json.dumps({"format": "partita-program"} | usual | facts)
    answer = f"echo 'a warning of MPI'; echo '{description}'"
    write_script(path, f'if [ "$1" = --describe ]; then {answer}; else echo worker "$@"; fi')


@needs_cuda
def test_cuda_workers_are_started_with_their_servers(make_job, tmp_path):
    job = make_job("regressor")
    program = job.compile_training("dp=2", SGD, "--sync", "server", "--target", "cuda-emulated")
    flags = ["--data", job.data, "--out", tmp_path, "--steps", 3, "--no-shuffle", *SGD.flags()]
    partita("launch", program.path, *flags, "--no-graphs")
    assert_same_training(Training(tmp_path), job.expected(SGD))
    report = partita("launch", program.path, "--self-test").stdout
    assert "cuBLASLt" in report and "0 failed" in report


def test_slurm_starts_the_last_ranks_as_servers(tmp_path):
    write_described(tmp_path / "train")
    write_script(tmp_path / "train.server", 'echo server "$@"')
    script = partita("launch", "--print", "slurm", tmp_path / "train", "a b").stdout
    assert "#SBATCH --ntasks-per-node=3" in script
    each_rank = 'for rank in 0 1 2; do SLURM_PROCID=$rank "$@"; done'
    write_script(tmp_path / "bin/srun", f'while [ "$1" != sh ]; do shift; done; {each_rank}')
    said = run("env", f"PATH={tmp_path}/bin:{os.environ['PATH']}", "bash", "-c", script).stdout
    assert said == "worker a b\nworker a b\nserver a b\n"


@pytest.mark.parametrize("flags", [[], ["--cores-per-rank", 2]])
def test_slurm_is_asked_for_memory(flags: list[object], tmp_path: Path) -> None:
    write_script(tmp_path / "train", "")
    script = partita("launch", "--print=slurm", "--ranks", 2, *flags, tmp_path / "train").stdout
    assert "#SBATCH --mem=0" in script.splitlines()


@pytest.mark.parametrize("program", ["gpt2_train", "a_" * 40])
def test_each_sagemaker_job_has_a_new_legal_name(
    program: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(tmp_path)
    write_script(tmp_path / program, "")
    flags = ["--print=sagemaker", "--ranks", 2, *ACCOUNT, f"./{program}"]
    names = {json.loads(partita("launch", *flags).stdout)["TrainingJobName"] for _ in range(2)}
    assert len(names) == 2
    for name in names:
        assert re.fullmatch("partita(-[A-Za-z0-9]+)+", name)
        assert len(name) <= 63


def test_a_program_that_cannot_be_launched_is_refused(tmp_path):
    def refusal(*flags):
        return partita("launch", *flags, tmp_path / "train", status=2).stderr

    write_script(tmp_path / "train", "echo 'no such library' >&2; exit 127")
    assert "does not say how many ranks it needs: no such library" in refusal()
    write_described(tmp_path / "train", version=2)
    assert "describes itself in version 2" in refusal()
    write_described(tmp_path / "train")
    assert "train.server is not there" in refusal()
    write_script(tmp_path / "train.server", "")
    assert "starts one program" in refusal("--print=sagemaker", *ACCOUNT)


def test_a_saved_job_runs_on_its_ranks(built, command):
    Path("hosts").write_text("# this machine\nlocalhost slots=4\n")
    saved = partita("launch", "--hostfile", "hosts", "--save", "job.json", *command, "--no-shuffle")
    assert saved.stdout.startswith("wrote job.json\n")
    assert not Path("run").exists()
    partita("launch", "--config", "job.json", "--", "--steps", 3)
    expected = built[0].train(built[1], 3).metric("loss")
    np.testing.assert_array_equal(Training(Path("run")).metric("loss"), expected)


def test_a_killed_rank_is_restarted_and_a_stop_saves(command):
    flags = ["--restarts", 1, "--restart-delay", 0, *command, *FOREVER, "--save-every", 200]
    with started("partita", "launch", *flags) as launcher:

        def newest():
            return max(Path("run").glob("checkpoint-*"), default=None)

        # The second kill is survived because a checkpoint came between the two.
        for _ in range(2):
            wait_for(launcher, newest)
            (mpirun,) = children(launcher.pid)
            os.kill(children(mpirun)[-1], signal.SIGKILL)
            wait_for(launcher, lambda old=mpirun: children(launcher.pid) not in ([], [old]))
            wait_for(launcher, lambda saved=newest(): newest() != saved)  # noqa: B008
        launcher.terminate()
        assert launcher.wait(PATIENCE_SECONDS) == 0
    steps = Training(Path("run")).metric("step")
    assert state() == "stopped"
    assert steps.tolist() == list(range(1, len(steps) + 1))
    assert newest().name == f"checkpoint-{len(steps):08}"


@pytest.mark.parametrize(("status", "attempts"), [(1, 3), (2, 1)])
def test_only_a_failure_is_retried_and_not_forever(status, attempts, tmp_path):
    write_script(tmp_path / "fails", f"echo >> {tmp_path}/attempts; exit {status}")
    flags = ["--ranks", 1, "--restarts", 2, "--restart-delay", 0]
    partita("launch", *flags, tmp_path / "fails", status=status)
    assert (tmp_path / "attempts").read_text() == "\n" * attempts


def test_ranks_get_equal_shares_of_the_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(os.cpu_count()))
    assert local_flags(Job(ranks=3), 16) == ["--map-by", "slot:PE=5", "--bind-to", "core"]
    assert "slot:OVERSUBSCRIBE" in local_flags(Job(ranks=3), 2)
    with pytest.raises(InputError, match="would need 18 cores"):
        local_flags(Job(ranks=3, cores_per_rank=6), 16)


def test_ranks_fill_hosts_in_order(tmp_path):
    (tmp_path / "hosts").write_text("b slots=4 # first\r\n\r\na:4\r\nc slots=4\r\n", "utf-16")
    assert list(place_ranks(read_host_file(tmp_path / "hosts"), 6).items()) == [("b", 4), ("a", 2)]
    assert place_ranks(["a", "b"], 8) == {"a": 4, "b": 4}
    assert place_ranks(["a", "a", "b"], 3) == {"a": 2, "b": 1}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--hosts", "a:1"], "needs 2 ranks, and the hosts have room for 1"),
        (["--hosts", "a,b,c"], "do not divide evenly among 3 hosts"),
        (["--hosts", "a gpus=2"], "'a gpus=2' is not a host"),
        (["--nodes", 2], "--nodes has no effect"),
        (["--config", "data"], "is not JSON"),
        (["--config", "edited.json"], "'restarts' is \"3\", and must be a whole number"),
    ],
)
def test_a_bad_launch_is_refused(command, flags, message):
    Path("edited.json").write_text('{"format": "partita-launch", "version": 1, "restarts": "3"}')
    result = partita("launch", "--ranks", 2, "--print", "command", *flags, *command, status=2)
    assert message in result.stderr


@pytest.mark.parametrize(
    ("status", "ending", "requeues"),
    [(0, "finished", False), (0, "stopped", True), (1, "failed", True), (2, "failed", False)],
)
def test_the_slurm_script_requeues_an_unfinished_job(command, status, ending, requeues, tmp_path):
    flags = ["--print", "slurm", "--ranks", 2, "--nodes", 2, "--restarts", 2]
    script = partita("launch", *flags, *command, "--weights", "a b").stdout
    assert {"#SBATCH --nodes=2", "#SBATCH --ntasks-per-node=1"} <= set(script.splitlines())
    assert "gpus" not in script
    Path("run").mkdir()
    Path("run/status.json").write_text(json.dumps({"state": ending}))
    write_script(tmp_path / "bin/srun", f'for last; do :; done; echo "$last"; exit {status}')
    write_script(tmp_path / "bin/scontrol", 'echo "$@"')
    variables = [f"PATH={tmp_path}/bin:{os.environ['PATH']}", "SLURM_JOB_ID=7"]
    said = run("env", *variables, "bash", "-c", script, status=status).stdout
    assert said == "a b\n" + "requeue 7\n" * requeues


def test_the_sagemaker_entry_point_trains_and_saves_when_stopped(command, tmp_path):
    request = json.loads(
        partita("launch", "--print=sagemaker", *ACCOUNT, *command, *FOREVER).stdout
    )
    assert request["CheckpointConfig"] == {
        "S3Uri": "s3://b/j/run/",
        "LocalPath": "/opt/ml/checkpoints",
    }
    container = request["AlgorithmSpecification"]
    words = shlex.join(container["ContainerEntrypoint"] + container["ContainerArguments"])
    words = words.replace("/opt/ml/input/data/job", str(tmp_path)).replace("/opt/ml/", "")
    crowded = "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe"
    with started("env", crowded, *shlex.split(words)) as entry_point:
        wait_for(entry_point, lambda: has_trained("checkpoints"))
        entry_point.terminate()
        assert entry_point.wait(PATIENCE_SECONDS) == 0
    assert state("checkpoints") == "stopped"


def test_the_doctor_trains_a_step_and_lists_gpus(tmp_path, monkeypatch):
    write_script(tmp_path / "nvidia-smi", "echo '0, Some GPU, 81559 MiB, 9.0, 580.65'")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    report = partita_json("doctor")
    found = {finding["subject"]: finding for finding in report["findings"]}
    assert report["ready"]
    assert all(found[name]["ok"] for name in ("MPI", "cpu compiler", "partita import", "cpu trial"))
    assert found["GPU 0"]["detail"] == "Some GPU, 81559 MiB, capability 9.0, driver 580.65"

    write_script(tmp_path / "mpirun", "echo 'no fabric' >&2; exit 1")
    assert "--target cpu does not work here: no fabric" in partita("doctor", status=1).stderr


@pytest.mark.parametrize("name", ["import", "data", "launch", "generate", "doctor"])
def test_a_python_command_is_listed_and_has_help(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("argparse.py").write_text("raise SystemExit('the current folder was searched')")
    assert f"\n  {name} " in partita("--help").stdout
    assert f"  partita {name} " in partita(name, "--help").stdout.partition("Example")[2]
    assert "--help lists the flags" in partita(name, "--no-such-flag", status=2).stderr


def test_a_missing_python_or_library_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PARTITA_PYTHON", str(tmp_path / "python"))
    assert "partita import needs Python" in partita("import", "name", status=1).stderr
    write_script(tmp_path / "python", f'exec {sys.executable} -S "$@"')
    assert "needs the Python package torch" in partita("import", "name", status=1).stderr


def test_an_mpirun_that_outlives_its_failed_ranks_is_ended(tmp_path):
    (tmp_path / "status.json").write_text(json.dumps({"state": "failed"}))
    with subprocess.Popen(["sleep", "600"]) as stuck:
        assert await_end(stuck, tmp_path, None, grace=0.1) == -signal.SIGTERM
    # The failure of an earlier attempt does not count.
    with subprocess.Popen(["sleep", "0.3"]) as working:
        assert await_end(working, tmp_path, failure_time(tmp_path), grace=0.01) == 0
