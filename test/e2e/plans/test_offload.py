"""Offload frees a GPU's memory, and changes no result."""

import pytest
from commands import EMULATED, Training, partita, partita_json
from reference import ADAMW, CLIPPED_SGD, assert_same_training
from workloads import STEPS


@pytest.mark.parametrize(
    ("name", "strategy", "recipe"),
    [
        ("gpt2", "dp=2,tp=2,zero=1,offload=optimizer", ADAMW),
        ("odd_decoder", "pp=2,micro-batch=4,offload=optimizer", CLIPPED_SGD),
        ("gpt2", "dp=2,zero=3,micro-batch=2,offload=weights+optimizer+activations", ADAMW),
        ("gpt2", "tp=2,pp=2,micro-batch=4,offload=disk", ADAMW),
        ("gpt2", "pp=2,schedule=zero-bubble,micro-batch=2,offload=activations", ADAMW),
    ],
)
def test_training(make_job, name, strategy, recipe):
    job = make_job(name)
    job.check_export(job.check_training(strategy, recipe, *EMULATED), recipe)


def test_a_cpu_trains_from_disk_and_a_full_one_loses_nothing(make_job, tmp_path):
    job = make_job("gpt2")
    program = job.compile_training("micro-batch=4,offload=disk")
    flags = ["--data", job.data, "--out", tmp_path / "run", "--no-shuffle", *ADAMW.flags()]
    program.launch(*flags, "--steps", 1)
    small_files = ["sh", "-c", 'trap "" XFSZ; ulimit -f 512; exec "$@"', "sh"]
    said = program.launch(*flags, "--steps", STEPS, wrapper=small_files, status=1).stderr
    assert "another --offload-dir" in said
    (tmp_path / "disk").mkdir()
    program.launch(*flags, "--steps", STEPS, "--offload-dir", tmp_path / "disk")
    assert_same_training(Training(tmp_path / "run"), job.expected())
    assert not list((tmp_path / "disk").iterdir())


def test_master_weights_on_the_host_train_as_on_the_device(make_job):
    job = make_job("odd_decoder")
    there, here = (
        job.train(f"dp=2,zero=3,offload={offload}", ADAMW, "--precision", "fp16")
        for offload in ("optimizer", "none")
    )
    assert_same_training(there, here)


def plan(job, pins="", *flags, batch=8):
    """With plain attention, as cuDNN's workspace would be most of so small a model's memory."""
    flags = ["--strategy", f"attention=plain,{pins}".rstrip(","), *flags]
    common = [*job.training_flags(batch=batch), "--precision", "bf16", "--cluster", "1xA100-80GB"]
    return partita_json("plan", job.model, *common, *flags)


@pytest.mark.parametrize(("kind", "share"), [("optimizer", 0.0), ("activations", 0.8)])
def test_what_is_offloaded_moves_to_the_host(make_job, kind, share):
    kept, moved = (
        plan(make_job("gpt2"), f"offload={offload},recompute=none,micro-batch=8")["memory"][0]
        for offload in ("none", kind)
    )
    assert kept["host"] == 0 and moved[kind] <= share * kept[kind]
    assert moved["host"] >= kept[kind] - moved[kind]


def test_the_planner_offloads_only_when_that_helps(make_job):
    job = make_job("gpt2")
    assert plan(job, batch=1)["strategy"]["offload"] == "none"
    least = plan(job, "offload=none,recompute=full", batch=1)["peak_bytes"]
    assert (
        "optimizer" in plan(job, "", "--memory", int(0.8 * least), batch=1)["strategy"]["offload"]
    )


def test_a_job_that_does_not_fit_is_told_what_would(make_job):
    job = make_job("gpt2")
    flags = [*job.training_flags(batch=1), "--ranks=1"]
    limit = int(0.8 * partita_json("plan", job.model, *flags)["peak_bytes"])
    said = partita("plan", job.model, *flags, "--memory", limit, status=3).stderr
    for remedy in ("--strategy offload=disk", "--precision bf16 --optimizer-precision int8"):
        assert f"{remedy} would do" in said
        assert partita_json("plan", job.model, *flags, "--memory", limit, *remedy.split())["fits"]
