"""Describes a job as a request to SageMaker's CreateTrainingJob, for one instance."""

import re
import secrets
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from partita.errors import InputError
from partita.launching.executable import Executable
from partita.launching.job import Job

INPUTS = "/opt/ml/input/data/job"
CHECKPOINTS = "/opt/ml/checkpoints"
LONGEST_ARGUMENT = 256
LONGEST_NAME = 63
LONGEST_RUN_SECONDS = 5 * 24 * 3600
# Downloaded files are not executable. SageMaker stops a job with SIGTERM, on which mpirun would
# kill the ranks; on SIGUSR1 they save.
START = (
    'cd "$0" && chmod +x "$2" || exit 2; mpirun --allow-run-as-root --bind-to none -n "$@" & '
    "trap 'kill -USR1 $!; wait $!; exit $?' TERM; wait $!"
)


@dataclass(frozen=True)
class Account:
    """What only the user knows. `s3` is a prefix, whose input/ mirrors the current folder."""

    image: str
    role: str
    s3: str
    instance_type: str


def check_paths(words: list[str]) -> None:
    for word in words:
        value = word.partition("=")[2] if word.startswith("--") else word
        if value.startswith(("/", "../")):
            raise InputError(
                f"--print sagemaker: {value} is outside the current folder",
                "the job sees only a copy of this folder, so give paths within it",
            )
        if len(word) > LONGEST_ARGUMENT:
            raise InputError(f"--print sagemaker: '{word[:40]}...' is too long for SageMaker")


def without_out(arguments: list[str]) -> list[str]:
    pairs = zip(["", *arguments], arguments, strict=False)
    return [word for last, word in pairs if "--out" not in (last, word.partition("=")[0])]


def unused_name(job: Job) -> str:
    """SageMaker refuses a name that the account has used before in the same region."""
    stem = "-".join(["partita", *re.findall("[A-Za-z0-9]+", Path(job.program).name)])
    suffix = f"-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"
    return stem[: LONGEST_NAME - len(suffix)].rstrip("-") + suffix


def sagemaker_request(job: Job, executable: Executable, account: Account) -> dict[str, Any]:
    if executable.cpu_servers:
        raise InputError(
            f"--print sagemaker starts one program, and the servers of {job.program} are a second",
            "compile without parameter servers, which one instance has no need of",
        )
    if not account.s3.startswith("s3://"):
        raise InputError(f"--s3: '{account.s3}' does not start with s3://")
    arguments, s3 = without_out(job.arguments), account.s3.rstrip("/")
    check_paths([job.program, *arguments])
    command = [str(job.ranks), f"./{Path(job.program)}", *arguments, "--out", CHECKPOINTS]
    source = {"S3DataType": "S3Prefix", "S3Uri": f"{s3}/input/"}
    return {
        "TrainingJobName": unused_name(job),
        "RoleArn": account.role,
        "AlgorithmSpecification": {
            "TrainingImage": account.image,
            "TrainingInputMode": "File",
            "ContainerEntrypoint": ["sh", "-c", START, INPUTS],
            "ContainerArguments": command,
        },
        "InputDataConfig": [{"ChannelName": "job", "DataSource": {"S3DataSource": source}}],
        "CheckpointConfig": {"S3Uri": f"{s3}/run/", "LocalPath": CHECKPOINTS},
        "OutputDataConfig": {"S3OutputPath": f"{s3}/output/"},
        "ResourceConfig": {
            "InstanceType": account.instance_type,
            "InstanceCount": 1,
            "VolumeSizeInGB": volume_gigabytes(job),
        },
        "StoppingCondition": {"MaxRuntimeInSeconds": LONGEST_RUN_SECONDS},
    } | ({"RetryStrategy": {"MaximumRetryAttempts": min(job.restarts, 30)}} if job.restarts else {})


def volume_gigabytes(job: Job) -> int:
    """Room for the data, the weights, and four checkpoints with AdamW's two moments."""
    weights = Path(f"{job.program}.weights")
    named = (Path(word.rpartition("=")[2]) for word in without_out(job.arguments))
    data = sum(path.stat().st_size for path in named if path.is_file())
    return 30 + (data + (13 * weights.stat().st_size if weights.exists() else 0)) // 10**9
