"""The methods that communicate less: their results, their bytes, and their state in checkpoints."""

import numpy as np
import pytest
import reference
import replicas
import torch
from commands import EMULATED, MPIRUN, Training, needs_cuda, partita, partita_json, run
from reference import ADAMW, SGD, Recipe, assert_same_training
from safetensors.numpy import load_file

pytestmark = pytest.mark.thorough

STEPS = 7
CALM_ADAMW = Recipe("adamw", 0.003, 0.5, more=(("eps", 1e-4),))
TWO = "dp=2,micro-batch=4"
ON_BOTH_TARGETS = pytest.mark.parametrize(
    "target", [[], pytest.param(EMULATED, marks=pytest.mark.slow)], ids=["cpu", "cuda"]
)


def dense_bytes(job):
    """What two replicas send, together, for an exact sum of their gradients."""
    return 2 * 4 * sum(parameter.numel() for parameter in job.workload.module.parameters())


def train(job, program, recipe, folder, steps, *flags):
    data = ["--data", job.data, "--out", folder, "--steps", steps, "--no-shuffle"]
    return program.launch(*data, *recipe.flags(), *flags).stderr


def train_with_a_stop(job, program, recipe, *flags):
    """Returns a straight run, after checking that one which stops on the way has the same bits."""
    whole = program.train(job.data, STEPS, *recipe.flags(), "--compare-every", 1, *flags)
    resumed = program.fresh_folder()
    for steps in (STEPS - 3, STEPS):
        said = train(job, program, recipe, resumed, steps, "--compare-every", 1, *flags)
        assert "warning" not in said
    assert_same_training(Training(resumed), whole, tolerance=0)
    return whole


def check_evaluation_between_averagings(job, program, recipe, whole):
    """For a period of 3. It scores what an export holds, and leaves the training as it was."""
    training, tuned = Training(program.fresh_folder()), job.scratch / "tuned.onnx"
    flags = ["--eval-data", job.data, "--eval-every", 1]
    train(job, program, recipe, training.folder, 2, *flags)
    first, second = training.metric("loss", "evaluations")
    assert first != second, "the steps since the last averaging count"
    train(job, program, recipe, training.folder, STEPS, *flags)
    assert_same_training(training, whole, tolerance=0)

    partita("export", training.folder, "--model", job.model, "-o", tuned)
    output = torch.as_tensor(reference.run_onnxruntime(tuned, job.workload.inputs)["output"])
    loss = reference.loss_of(job.workload.loss, output, job.workload.labels).item()
    assert training.metric("loss", "evaluations")[-1] == pytest.approx(loss, rel=2e-5)


def saved_state(folder, step):
    return load_file(folder / f"checkpoint-{step:08}" / "optimizer.safetensors")


@pytest.mark.parametrize(
    ("half", "strategy", "tolerance"),
    [
        ("bf16", "dp=2,zero=0,micro-batch=2", 2**-8),
        ("fp16", "dp=2,zero=2", 2**-11),
        pytest.param("fp16", "dp=2,zero=1", 2**-11, marks=pytest.mark.slow),
    ],
)
@ON_BOTH_TARGETS
def test_a_half_type_halves_the_gradients_bytes(make_job, half, strategy, tolerance, target):
    job = make_job("wide_tagger")
    training = job.train(strategy, SGD, "--sync", half, *target)
    assert_same_training(training, job.expected(SGD), tolerance)
    # Under ZeRO the gradients are half of the traffic, and the weights come back whole.
    share = 3 / 4 if "zero=0" not in strategy else 1 / 2
    assert training.metric("bytes_sent") == pytest.approx(share * dense_bytes(job), rel=0.01)


@pytest.mark.slow
def test_a_half_type_sums_a_weight_that_stages_share(make_job):
    job = make_job("gpt2")
    training = job.train("dp=2,tp=2,pp=2,zero=1,micro-batch=2", SGD, "--sync", "fp16")
    assert_same_training(training, job.expected(SGD), 2**-11)


@ON_BOTH_TARGETS
def test_dgc(make_job, target):
    job, levels = make_job("wide_tagger"), [None, 0.75, 0.75, 0.99]
    flags = ["--sync", "dgc", "--dgc-sparsity", "0.75,0.99", *target]
    program = job.compile_training(TWO, SGD, *flags)
    training = train_with_a_stop(job, program, SGD, "--dense-steps", 1, "--ramp-steps", 2)
    expected = replicas.Dgc(job.workload, SGD, 2, sparsity_at=lambda step: levels[min(step, 3)])
    assert_same_training(training, expected.train(STEPS))

    sizes = [parameter.numel() for parameter in job.workload.module.parameters()]
    large = 8 * sum(size for size in sizes if size >= 16384)
    shares = (training.metric("bytes_sent") - (dense_bytes(job) - large)) / large
    assert shares[:4] == pytest.approx([1, 2 * 0.25, 2 * 0.25, 2 * 0.01], rel=0.02)


@ON_BOTH_TARGETS
def test_one_bit_adam(make_job, target):
    job = make_job("regressor")
    program = job.compile_training(TWO, CALM_ADAMW, "--sync", "1bit-adam", *target)
    training = train_with_a_stop(job, program, CALM_ADAMW, "--dense-steps", 2)
    expected = replicas.OneBitAdam(job.workload, CALM_ADAMW, 2, dense_steps=2)
    assert_same_training(training, expected.train(STEPS))


def test_one_bit_adam_sends_a_32nd_and_resumes_on_more_replicas(make_job, tmp_path):
    job, flags = make_job("wide_tagger"), ["--dense-steps", 1]
    two, four = (
        job.compile_training(strategy, CALM_ADAMW, "--sync", "1bit-adam")
        for strategy in (TWO, "dp=4,micro-batch=2")
    )
    train(job, two, CALM_ADAMW, tmp_path, 3, *flags)
    shares = Training(tmp_path).metric("bytes_sent") / dense_bytes(job)
    assert shares == pytest.approx([1, 1 / 32, 1 / 32], rel=0.03)

    said = train(job, four, CALM_ADAMW, tmp_path, 4, *flags)
    assert "each starts from the mean of the saved replicas' own state" in said
    assert "their own state starts at zero" in said
    errors = [each for name, each in saved_state(tmp_path, 4).items() if name.endswith(".error")]
    assert errors and all(len(error) == 4 for error in errors)


@pytest.mark.parametrize("adaptive", [False, True])
@ON_BOTH_TARGETS
def test_local_sgd(make_job, adaptive, target):
    job, method = make_job("regressor"), "adaptive-local-sgd" if adaptive else "local-sgd"
    program = job.compile_training(TWO, ADAMW, "--sync", method, "--sync-every", 3, *target)
    training = train_with_a_stop(job, program, ADAMW)
    expected = replicas.Local(job.workload, ADAMW, 2, period=3, adaptive=adaptive)
    assert_same_training(training, expected.train(STEPS))
    assert expected.averagings[:2] == ([3, 5] if adaptive else [3, 6])
    shares = [float(step + 1 in expected.averagings) for step in range(STEPS)]
    assert training.metric("bytes_sent") / dense_bytes(job) == pytest.approx(shares, abs=0.01)
    if not adaptive:
        check_evaluation_between_averagings(job, program, ADAMW, training)


def test_local_sgd_averages_its_replicas_when_their_number_changes(make_job, tmp_path):
    job, still = make_job("regressor"), Recipe("sgd", lr=0, weight_decay=0, momentum=0)
    two, four = (
        job.compile_training(strategy, SGD, "--sync", "local-sgd", "--sync-every", 9)
        for strategy in (TWO, "dp=4,tp=2")
    )
    train(job, two, SGD, tmp_path, 2)
    assert "the mean of the saved replicas" in train(job, four, still, tmp_path, 3)
    before, after = saved_state(tmp_path, 2), saved_state(tmp_path, 3)
    drifts = [name for name in before if name.endswith(".drift")]
    assert len(drifts) == 6
    for name in drifts:
        assert not np.array_equal(*before[name])
        np.testing.assert_allclose(after[name], [before[name].mean(0)] * 4, rtol=0, atol=1e-7)


def with_servers(job, strategy, recipe, servers, *flags):
    program = job.compile_training(strategy, recipe, "--servers", servers, *flags)
    program.ranks += servers
    return program


def test_servers_give_the_exact_result_under_any_layout_of_the_workers(make_job):
    job = make_job("gpt2")
    program = with_servers(job, "dp=2,tp=2,pp=2,micro-batch=2", ADAMW, 3, "--sync", "server")
    training = job.run_training(program)
    assert_same_training(training, job.expected())
    job.check_export(training, ADAMW)


def test_a_table_moves_only_the_rows_in_use_and_evaluations_see_the_newest_weights(make_job):
    job = make_job("wide_tagger")
    program = with_servers(job, TWO, SGD, 2, "--sync", "server")
    training = program.train(job.data, 3, *SGD.flags(), "--eval-data", job.data)
    expected = job.expected(SGD)
    assert_same_training(training, expected)
    logits = expected.module(job.workload.inputs["tokens"])
    loss = reference.loss_of("cross-entropy", logits, job.workload.labels).item()
    assert training.metric("loss", "evaluations") == pytest.approx([loss], rel=2e-5)

    table, tokens = job.workload.module[0].weight, job.workload.inputs["tokens"]
    rows = sum(len(own.unique()) for own in tokens[:8].chunk(2))
    others = dense_bytes(job) - 2 * 4 * table.numel()
    both_ways = 2 * (others + rows * (4 * table.shape[1] + 8))
    assert training.metric("bytes_sent")[0] == pytest.approx(both_ways, rel=0.001)


def test_an_asynchronous_server_is_late_by_its_delay(make_job):
    job = make_job("regressor")
    program = with_servers(job, TWO, ADAMW, 2, "--sync", "async-server", "--delay", 2)
    expected = replicas.Late(job.workload, ADAMW, 2, delay=2)
    training = train_with_a_stop(job, program, ADAMW)
    assert_same_training(training, expected.train(STEPS))

    folder = program.fresh_folder()
    flags = ["--data", job.data, "--out", folder, "--steps", STEPS, "--no-shuffle"]
    partita("launch", program.path, *flags, *ADAMW.flags())
    assert_same_training(Training(folder), training, tolerance=0)


def test_a_geo_server_averages_as_local_sgd_does(make_job):
    job, plain = make_job("wide_tagger"), Recipe("sgd", lr=0.5, weight_decay=0, momentum=0.5)
    program = with_servers(job, TWO, plain, 2, "--sync", "geo-server", "--sync-every", 3)
    training = train_with_a_stop(job, program, plain)
    expected = replicas.Local(job.workload, plain, 2, period=3)
    assert_same_training(training, expected.train(STEPS))
    shares = training.metric("bytes_sent") / (2 * dense_bytes(job))
    assert shares[[0, 1, 3, 4]].max() < 0.001
    assert 0.3 < shares[2] < 0.9, "unused rows of the table stay where they are"
    check_evaluation_between_averagings(job, program, plain, training)


@needs_cuda
def test_cpu_servers_beside_cuda_workers(make_job):
    job = make_job("wide_tagger")
    program = with_servers(job, TWO, SGD, 1, "--sync", "server", *EMULATED)
    folder = program.fresh_folder()
    flags = ["--data", job.data, "--out", folder, "--steps", 3, "--no-shuffle", *SGD.flags()]
    assert "PROGRAM.server" in program.launch(*flags, status=2).stderr
    run(*MPIRUN, "-n", 2, program.path, *flags, ":", "-n", 1, f"{program.path}.server", *flags)
    assert_same_training(Training(folder), job.expected(SGD))


PLAIN_SGD = Recipe("sgd", lr=0.3, weight_decay=0.05, momentum=0)
MUON = Recipe("muon", 0.01, 0.5)
EVERY_STEP = "--sync-every 1"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "recipe", "shared", "sync"),
    [
        ("gpt2", PLAIN_SGD, "", f"--sync local-sgd {EVERY_STEP}"),
        ("odd_decoder", PLAIN_SGD, "--precision fp16", f"--sync local-sgd {EVERY_STEP}"),
        ("odd_decoder", PLAIN_SGD, "--sparse *", f"--sync geo-server {EVERY_STEP}"),
        ("wide_tagger", PLAIN_SGD, "--precision fp16", "--sync dgc --dgc-sparsity 0"),
        ("odd_decoder", MUON, "", "--sync server --servers 2"),
        ("wide_tagger", ADAMW, "--precision bf16", "--sync server --servers 2"),
        ("wide_tagger", SGD, "--lora * --quantize *", "--sync server --servers 2"),
    ],
)
def test_a_method_that_holds_nothing_back_is_exact(make_job, name, recipe, shared, sync):
    job, layout = make_job(name), "dp=2,tp=2,pp=2,zero=0,micro-batch=2"
    program = job.compile_training(layout, recipe, *shared.split(), *sync.split())
    program.ranks += 2 if "--servers" in sync else "server" in sync
    exact = job.train(layout, recipe, *shared.split())
    found = job.run_training(program, recipe)
    rounding = 2**-11 if "--precision" in shared else 2e-5
    np.testing.assert_allclose(found.metric("loss"), exact.metric("loss"), rtol=rounding)


@pytest.mark.slow
def test_one_bit_adam_resumes_bit_for_bit_with_padded_pieces(make_job):
    job, flags = make_job("odd_decoder"), ["--sync", "1bit-adam", "--precision", "fp16"]
    program = job.compile_training("dp=2,tp=2,pp=2,micro-batch=2", CALM_ADAMW, *flags)
    losses = train_with_a_stop(job, program, CALM_ADAMW, "--dense-steps", 2).metric("loss")
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--sync dgc --ranks 2", "--sync dgc cannot go with --optimizer adamw"),
        ("--sync dgc --optimizer sgd --ranks 2", "no trained tensor has 16384 elements"),
        ("--sync local-sgd", "a single replica has nothing to exchange"),
        ("--sync local-sgd --strategy dp=2,zero=1", "--sync local-sgd cannot go with zero>0"),
        ("--sync server --precision fp16", "give --precision bf16"),
        ("--sync fp16 --ranks 2 --servers 2", "--servers: it needs --sync server"),
        ("--dgc-sparsity 1 --sync dgc", "'1' is not from 0 to below 1"),
    ],
)
def test_a_refusal_gives_its_reason(make_job, flags, message):
    job = make_job("regressor")
    arguments = ["plan", job.model, *job.size_flags(), "--loss", "mse", *flags.split()]
    assert message in partita(*arguments, status=2).stderr


def test_the_planner_costs_a_method_and_keeps_within_what_it_allows(make_job, tmp_path):
    job, cluster = make_job("wide_tagger"), tmp_path / "slow.json"
    cluster.write_text(
        '{"nodes": [{"count": 2, "device": "T4-16GB", "devices": 1, "network_gbit": 0.1}]}'
    )
    flags = ["plan", job.model, *job.training_flags(), "--cluster", cluster]
    exact = partita_json(*flags, "--strategy", "dp=2,zero=0")["step_seconds"]
    for method, share in (("bf16", 1 / 2), ("local-sgd", 1 / 4), ("1bit-adam", 1 / 32)):
        plan = partita_json(*flags, "--sync", method)
        assert plan["strategy"]["dp"] == 2
        assert share * exact * 0.9 < plan["step_seconds"] < (share + 0.1) * exact
