"""Describes a job as a script for sbatch."""

import re
import shlex
from pathlib import Path

from partita.errors import InputError
from partita.launching.executable import Executable
from partita.launching.job import Job

# How long before the time limit the ranks are told to save.
WARNING_SECONDS = 300


def slurm_script(job: Job, executable: Executable, nodes: int) -> str:
    if job.ranks % nodes != 0:
        raise InputError(f"--nodes {nodes} does not divide the program's {job.ranks} ranks")
    per_node = job.ranks // nodes
    gpus = min(per_node, executable.own_ranks) if executable.uses_gpus() else 0
    options = [
        f"job-name={re.sub(r'[^A-Za-z0-9_.-]', '-', executable.path.name)}",
        f"nodes={nodes}",
        f"ntasks-per-node={per_node}",
        *([f"gpus-per-node={gpus}"] if gpus else []),
        f"cpus-per-task={job.cores_per_rank}" if job.cores_per_rank else "exclusive",
        # All of a node's memory. Even an exclusive job gets only the cluster's default otherwise.
        "mem=0",
        f"signal=USR1@{WARNING_SECONDS}",
        *(["requeue", "open-mode=append"] if job.restarts else []),
    ]
    binding = [f"--cpus-per-task={job.cores_per_rank}", "--cpu-bind=cores"]
    command = [
        *("srun", "--mpi=pmix", "--kill-on-bad-exit=1", "--distribution=block"),
        *(binding if job.cores_per_rank else ["--cpu-bind=none"]),
        *executable.command("SLURM_PROCID"),
        *job.arguments,
    ]
    lines = ["#!/bin/bash", *(f"#SBATCH --{option}" for option in options), ""]
    lines += [f"cd {shlex.quote(str(Path.cwd()))} || exit 2", shlex.join(command)]
    return "\n".join(lines + (requeue_lines(job) if job.restarts else []))


def requeue_lines(job: Job) -> list[str]:
    status_file = shlex.quote(str((job.out or Path()) / "status.json"))
    return [
        "status=$?",
        "",
        "# Go back into the queue after a failure, or after saving ahead of the time limit.",
        f'if [ "$status" -ne 2 ] && [ "${{SLURM_RESTART_COUNT:-0}}" -lt {job.restarts} ]; then',
        f"""  if [ "$status" -ne 0 ] || grep -qs '"state": *"stopped"' {status_file}; then""",
        '    scontrol requeue "$SLURM_JOB_ID"',
        "  fi",
        "fi",
        'exit "$status"',
    ]
