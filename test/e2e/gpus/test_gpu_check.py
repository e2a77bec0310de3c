"""The GPU check outlives what it runs, notices wrong results, and builds on a bare image."""

import json
import re
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import pytest
from commands import EMULATED, needs_cuda, run

from bench.gpu_check.payload import comparing, profiles, timing
from bench.gpu_check.payload.running import MOST_LOG_BYTES, Failure, Runner
from devtools.workspace import ROOT

pytestmark = pytest.mark.thorough

PAYLOAD = ROOT / "bench/gpu_check/payload"
# Like mpirun's ranks, the child has a process group of its own, and ignores SIGTERM.
HANG = """import signal, subprocess, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
child = subprocess.Popen(["sleep", "600"], process_group=0)
print(child.pid, flush=True)
child.wait()"""
# Shell scripts stand in for programs, and the build runs each with no arguments as its compiler.
PROJECT = """cmake_minimum_required(VERSION 3.25)
project(StandIn NONE)
foreach(name IN ITEMS broken hung sound)
  set(script ${PROJECT_SOURCE_DIR}/programs/${name}/script)
  add_custom_target(${name}.script ${script} COMMAND cp ${script} ${name} BYPRODUCTS ${name})
endforeach()"""
SCRIPTS = {
    "broken": 'echo "$0:1: error: no such kernel"; exit 1',
    "hung": "[ $# = 0 ] || { echo waiting; sleep 600; }",
    "sound": """[ $# -lt 2 ] && { echo "3 passed"; exit; }
mkdir "$4"; for step in $(seq 24); do echo '{"loss": 1, "seconds": 0.5}'; done > "$4/metrics.jsonl"
sleep 600""",
}


def read_archive(path):
    with tarfile.open(path) as archive:
        return {Path(each.name).name: archive.extractfile(each).read().decode() for each in archive}


def outcomes_in(path):
    return json.loads(read_archive(path)["report.json"])["outcomes"]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid):
    try:
        return "zombie" in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.fixture
def runner(tmp_path):
    return Runner(tmp_path / "logs", tmp_path / "results.tar.gz", seconds=60)


@pytest.fixture
def start_check(tmp_path):
    """Starts the real check on stand-ins: one does not compile, one hangs, and one is sound."""
    folder = shutil.copytree(PAYLOAD, tmp_path / "gpu_check")
    (folder / "CMakeLists.txt").write_text(PROJECT)
    (folder / "pytorch_step.py").write_text("raise SystemExit('no model')")
    for name, text in SCRIPTS.items():
        script = folder / "programs" / name / "script"
        script.parent.mkdir(parents=True)
        script.write_text(f"#!/bin/sh\n{text}\n")
        script.chmod(0o755)
    entry = {"ranks": 1, "parts": ["timing"], "flags": [], "batch": 1, "uses_cudnn": False}
    programs = dict.fromkeys(SCRIPTS, entry | {"predictions": {"step_seconds": 0.25}})
    contents = {"id": "test", "target": "cuda-emulated", "programs": programs}
    (folder / "contents.json").write_text(json.dumps(contents))

    def start(*flags):
        command = [sys.executable, "-m", "gpu_check", "-o", "results.tar.gz", *flags]
        return subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True)

    return start


def test_a_program_that_does_not_compile_or_hangs_costs_the_others_nothing(start_check, tmp_path):
    check = start_check("--patience", "0.4")
    printed = check.communicate()[0]
    assert check.returncode == 1
    outcomes = outcomes_in(tmp_path / "results.tar.gz")
    assert re.fullmatch(
        "FAILED: broken was not built: .*no such kernel", outcomes["broken.partita"]
    )
    assert outcomes["hung.partita"] == "FAILED: killed after 1 s: waiting"
    assert outcomes["sound.partita"].startswith("ok: 500.0 ms")
    assert "sound: Partita 500.0 ms, predicted 250.0 ms" in printed


def test_the_archive_is_kept_current_and_has_the_run_that_a_signal_ends(start_check, tmp_path):
    check, log = start_check("--only", "hung"), tmp_path / "gpu_check/logs/hung.partita.log"
    wait_until(lambda: log.exists() and "waiting" in log.read_text())
    assert outcomes_in(tmp_path / "results.tar.gz")["build"] == "ok"
    check.terminate()
    check.communicate(timeout=30)
    assert check.returncode == 1
    assert "waiting" in read_archive(tmp_path / "results.tar.gz")["hung.partita.log"]


def test_a_hung_command_is_killed_with_all_that_it_started(runner):
    log = runner.logs / "hang.log"
    command = [sys.executable, "-c", HANG]
    runner.run("hang", command, 30, until=lambda: log.read_text().split()[-1].isdigit())
    wait_until(lambda: has_ended(log.read_text().split()[-1]))


def test_nothing_runs_once_the_time_is_up(tmp_path):
    runner = Runner(tmp_path / "logs", tmp_path / "results.tar.gz", seconds=0.5)
    for name in ("first", "second"):
        with runner.check(name):
            runner.run(name, ["sh", "-c", "echo begun; sleep 600"], 600)
    assert outcomes_in(runner.archive) == {
        "first": "FAILED: the check ran out of time: begun",
        "second": "FAILED: no time was left",
    }


def test_a_fault_of_the_check_itself_ends_only_one_check(runner):
    with runner.check("faulty"):
        raise KeyError("loss")
    assert runner.failures() == ["faulty"]
    assert "KeyError" in read_archive(runner.archive)["faulty.traceback"]


def test_a_long_log_keeps_its_start_and_its_end(runner):
    with runner.check("flood"):
        runner.run("flood", ["seq", 10**6], 30)
    log = read_archive(runner.archive)["flood.log"]
    assert len(log) < MOST_LOG_BYTES + 100
    assert "\n1\n2\n" in log and log.endswith("\n1000000\n")


@pytest.mark.parametrize(
    "printed",
    [
        "ok     rank 0: cuBLASLt, 8 x 8 x 8 in bf16",
        "ok     rank 0: cuDNN, attention over 200 keys",
    ],
)
def test_a_self_test_without_cudnn_fails(printed):
    comparing.require_cudnn("ok     rank 0: cuDNN, attention's gradient over 200 keys")
    with pytest.raises(Failure, match="cuDNN"):
        comparing.require_cudnn(printed)


@pytest.mark.parametrize("name", ["loss", "grad_norm", "second"])
@pytest.mark.parametrize("wrong", [1.5, np.nan])
def test_one_wrong_number_fails_a_case(name, wrong):
    expected = dict.fromkeys(["loss", "grad_norm", "first", "second"], np.ones(4))
    tolerance = comparing.TOLERANCES["bf16"]
    comparing.compare(expected, expected, tolerance)
    with pytest.raises(Failure):
        comparing.compare(expected | {name: np.array([1, 1, wrong, 1])}, expected, tolerance)


def test_a_profile_counts_only_whole_steps_that_are_warm():
    step = [("gemm", 3000), ("norm", 1000), ("gemm", 5000), ("norm", 1000), ("loss", 500)]
    launches = [("draw", 10**6), *(8 * step), *step[:2]]
    lines = [f"{start}\t{length}\t{name}\n" for start, (name, length) in enumerate(launches)]
    assert profiles.per_step("".join(reversed(lines)) + "99\t1") == [
        profiles.KernelTime("gemm", 2, 8e-6),
        profiles.KernelTime("norm", 2, 2e-6),
        profiles.KernelTime("loss", 1, 5e-7),
    ]


def test_times_are_given_as_ratios():
    figures = {"partita": 0.06, "eager": 0.08, "compiled": 0.05}
    summary = timing.summarize("gpt", figures | {"step_seconds": 0.04, "tensor_core_share": 0.9})
    assert "predicted 40.0 ms with 90% on tensor cores" in summary
    assert "0.75x PyTorch eager's 80.0 ms, 1.20x torch.compile's 50.0 ms" in summary


def pack(folder, *flags):
    return run(sys.executable, "-m", "bench.gpu_check", "-o", folder / "check.tar.gz", *flags)


@needs_cuda
@pytest.mark.slow
def test_the_check_passes_on_the_emulator(tmp_path):
    pack(tmp_path, *EMULATED, "--only=toy", "--only=dropout", "--only=pipeline")
    shutil.unpack_archive(tmp_path / "check.tar.gz", tmp_path, filter="data")
    run("env", "-C", tmp_path, sys.executable, "-m", "gpu_check")
    outcomes = outcomes_in(tmp_path / "gpu-check-results.tar.gz")
    for name in ("toy.partita", "toy.eager", "dropout", "pipeline.no-graphs"):
        assert outcomes[name].startswith("ok")


@needs_cuda
@pytest.mark.slow
def test_the_check_builds_and_starts_on_a_bare_image(tmp_path):
    assert "rehearsal passed" in pack(tmp_path, "--rehearse", "--only=gpt", "--only=zero").stdout
