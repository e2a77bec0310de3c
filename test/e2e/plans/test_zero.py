"""ZeRO over `dp` x `cp`, and within groups of those ranks."""

import json

import pytest
from commands import Program, partita, partita_json
from reference import ADAMW, CLIPPED_SGD, assert_same_training


@pytest.mark.parametrize(
    ("name", "strategy", "recipe"),
    [
        ("llama", "dp=2,cp=2,zero=1", CLIPPED_SGD),
        ("gpt2", "cp=2,tp=2,zero=2,micro-batch=4", ADAMW),
        ("odd_decoder", "dp=2,cp=3,zero=3", ADAMW),
        ("gpt2", "dp=4,zero=1,zero-group=2", CLIPPED_SGD),
        ("llama", "dp=4,zero=3,zero-group=2,micro-batch=1", ADAMW),
        ("gpt2", "dp=2,cp=2,pp=2,zero=3,zero-group=2,micro-batch=2", ADAMW),
    ],
)
def test_a_sharded_run_trains_and_exports_as_one_rank_does(make_job, name, strategy, recipe):
    job = make_job(name)
    job.check_export(job.check_training(strategy, recipe), recipe)


@pytest.mark.parametrize(
    ("strategy", "group"),
    [
        ("dp=2,cp=4", 8),
        ("dp=8,zero-group=4", 4),
        ("dp=4,cp=2,zero-group=4", 4),
        ("dp=2,cp=3,zero-group=2", 2),
    ],
)
def test_a_rank_holds_its_share_of_the_group(make_job, strategy, group):
    job = make_job("wide_tagger")

    def held(pins):
        found = partita_json("plan", job.model, *job.training_flags(), "--strategy", pins)
        return sum(found["memory"][0][kind] for kind in ("weights", "gradients", "optimizer"))

    assert held(f"{strategy},zero=3") == pytest.approx(held("dp=1") / group, rel=0.05)


@pytest.mark.parametrize(
    ("strategy", "ranks"), [("dp=2,zero=2,micro-batch=2", 2), ("dp=2,cp=2,zero=3,micro-batch=2", 4)]
)
def test_whole_gradients_take_their_room_and_change_no_result(make_job, tmp_path, strategy, ranks):
    job, file, room = make_job("llama"), tmp_path / "plan.json", 30_000
    flags = [job.model, *job.training_flags(CLIPPED_SGD)]
    before = partita_json("plan", *flags, "--strategy", strategy, "-o", file)
    file.write_text(json.dumps(json.loads(file.read_text()) | {"whole_gradient_bytes": room}))
    after = partita_json("plan", *flags, "--plan", file)
    assert 0 < after["memory"][0]["gradients"] - before["memory"][0]["gradients"] <= room
    partita("compile", *flags, "--plan", file, "-o", tmp_path / "program")
    training = job.run_training(Program(tmp_path / "program", ranks), CLIPPED_SGD)
    assert_same_training(training, job.expected(CLIPPED_SGD))


def test_a_group_that_divides_nothing_is_refused(make_job):
    job = make_job("gpt2")
    flags = [*job.training_flags(), "--strategy", "dp=4,zero=3,zero-group=3"]
    assert "zero-group=3 makes no groups" in partita("plan", job.model, *flags, status=2).stderr
