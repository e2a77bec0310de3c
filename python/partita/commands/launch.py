"""Starts an executable with its number of ranks, or describes that to a scheduler.

Examples:
  partita launch --restarts 3 ./gpt2-train --data book.bin --steps 200 --out run/
  partita launch --print slurm --nodes 2 ./gpt2-train --data book.bin --out run/ > job.sh
"""

import argparse
import dataclasses
import json
import shlex
from pathlib import Path

from partita.commands.parser import count, note, positive
from partita.errors import InputError
from partita.launching.executable import Executable, check_executable, describe
from partita.launching.hosts import read_host_file
from partita.launching.job import Job
from partita.launching.mpirun import mpirun_command
from partita.launching.sagemaker import Account, sagemaker_request
from partita.launching.slurm import slurm_script
from partita.launching.supervising import Supervisor

ACCOUNT_FLAGS = [field.name for field in dataclasses.fields(Account)]
# The flags that only some kinds of output take. None stands for running the job.
APPLIES_TO: dict[str, set[str | None]] = {
    "nodes": {"slurm"},
    "hosts": {None, "command"},
    "hostfile": {None, "command"},
    "mpi_flags": {None, "command"},
    "cores_per_rank": {None, "command", "slurm"},
    "restarts": {None, "slurm", "sagemaker"},
    "restart_delay": {None},
    **{name: {"sagemaker"} for name in ACCOUNT_FLAGS},
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    hosts = parser.add_mutually_exclusive_group().add_argument
    hosts("--hosts", type=lambda text: text.split(","), action="extend", metavar="NAME[:RANKS],...")
    hosts("--hostfile", type=Path, metavar="FILE", help="Default: this machine")
    add("--ranks", type=positive, metavar="N", help="Default: what the program says")
    add("--cores-per-rank", type=positive, metavar="N", help="Default: an equal share")
    add("--restarts", type=count, metavar="N", help="Retries from one checkpoint. Default: 0")
    add("--restart-delay", type=count, metavar="SECONDS", help=f"Default: {Job.restart_delay}")
    add(
        "--mpi-flags",
        type=shlex.split,
        action="extend",
        help="As in --mpi-flags='--tag-output'",
        metavar="TEXT",
    )
    add("--config", type=Path, metavar="FILE", help="Start from a saved configuration")
    add("--save", type=Path, metavar="FILE", help="Save the configuration, and start nothing")
    add("--print", choices=("command", "slurm", "sagemaker"), help="Print this, and start nothing")
    add("command", nargs=argparse.REMAINDER, help="The executable, and all its own flags")
    add = parser.add_argument_group("for --print slurm").add_argument
    add("--nodes", type=positive, metavar="N", help="Default: 1")
    add = parser.add_argument_group("for --print sagemaker").add_argument
    add("--image", metavar="URI", help="A container that has the program's libraries and mpirun")
    add("--role", metavar="ARN", help="The role that the job runs as")
    add("--s3", metavar="URI", help="Its input/ is a copy of this folder; results go to run/")
    add("--instance-type", metavar="TYPE", help="Such as ml.p5.48xlarge")


def spell(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_flags(flags: argparse.Namespace) -> None:
    for name, kinds in APPLIES_TO.items():
        if getattr(flags, name) is not None and flags.print not in kinds:
            where = f"with --print {flags.print}" if flags.print else "without --print"
            raise InputError(f"{spell(name)} has no effect {where}")
    missing = [spell(name) for name in ACCOUNT_FLAGS if getattr(flags, name) is None]
    if flags.print == "sagemaker" and missing:
        raise InputError(f"--print sagemaker needs {', '.join(missing)}")


def job_of(flags: argparse.Namespace) -> Job:
    job = Job.load(flags.config) if flags.config else Job()
    for field in dataclasses.fields(Job):
        if (value := getattr(flags, field.name, None)) is not None:
            setattr(job, field.name, value)
    if flags.hostfile:
        job.hosts = read_host_file(flags.hostfile)
    words = flags.command[flags.command[:1] == ["--"] :]
    if words and not words[0].startswith("-"):
        job.program, *job.arguments = words
    else:
        job.arguments += words
    if not job.program:
        raise InputError("there is no executable to start", "name it after partita launch's flags")
    check_executable(job.program)
    return job


def run(flags: argparse.Namespace) -> int:
    check_flags(flags)
    job = job_of(flags)
    if flags.save:
        job.save(flags.save)
        if not flags.print:
            print(f"wrote {flags.save}")
            print(f"next: partita launch --config {shlex.quote(str(flags.save))}")
            return 0
        note(f"wrote {flags.save}")
    executable = Executable(Path(job.program), job.ranks) if job.ranks else describe(job.program)
    job.ranks = executable.ranks
    if flags.print == "command":
        print(shlex.join(mpirun_command(job, executable)))
    elif flags.print == "slurm":
        print(slurm_script(job, executable, flags.nodes or 1))
    elif flags.print == "sagemaker":
        account = Account(*(getattr(flags, name) for name in ACCOUNT_FLAGS))
        print(json.dumps(sagemaker_request(job, executable, account), indent=2))
    else:
        return Supervisor(job, mpirun_command(job, executable), note).run()
    return 0
