"""A program that generates gives the plain model's tokens, under any plan and in any company."""

import copy
import json

import numpy as np
import pytest
import torch
from answers import assert_same_answers, greedy, save_prompts
from commands import EMULATED, needs_cuda, partita, partita_json
from workloads import POSITIONS

LENGTHS, NEW = (1, 7, 3, 11, 2, 9, 4, 6, 8, 3, 1), 5


def prompts_of(job, lengths=LENGTHS):
    rows = job.workload.inputs["tokens"].repeat(1, 30)
    return [row[:length].tolist() for row, length in zip(rows, lengths, strict=False)]


def expected_of(job, prompts, count=NEW, length=POSITIONS):
    module = copy.deepcopy(job.workload.module).eval()
    return [greedy(module, prompt, count, length) for prompt in prompts]


def answer(job, program, prompts, *flags, count=NEW):
    data = save_prompts(job.scratch / "prompts.safetensors", prompts, "tokens")
    return program.infer(data, "--max-new-tokens", count, *flags)


@pytest.mark.parametrize(
    ("name", "strategy", "flags"),
    [
        ("gpt2", "dp=2,pp=2,micro-batch=1", []),
        ("llama", "tp=4", []),
        ("odd_decoder", "tp=2", []),
        ("fixed_batch_1", "dp=1,micro-batch=2", []),
        ("dropout_decoder", "dp=2", []),
        ("llama", "tp=2,pp=3,micro-batch=2", EMULATED),
    ],
)
def test_every_plan_gives_the_greedy_tokens(make_job, name, strategy, flags):
    job = make_job(name)
    program = job.compile(strategy, "--generate", *job.size_flags(4), *flags)
    prompts = prompts_of(job)
    assert_same_answers(answer(job, program, prompts), expected_of(job, prompts))


@pytest.mark.parametrize("flags", [[], pytest.param(EMULATED, marks=needs_cuda)])
def test_long_prompts_are_read_in_pieces(make_job, flags):
    job = make_job("llama")
    program = job.compile("dp=1", "--generate", "--batch", 2, "--dim", "seq=8,32,300", *flags)
    prompts = prompts_of(job, (5, 70, 298, 9, 260))
    assert_same_answers(answer(job, program, prompts), expected_of(job, prompts, length=300))


@pytest.fixture(scope="module")
def llama(make_job):
    job = make_job("llama")
    return job, job.compile("dp=1", "--generate", *job.size_flags(3))


def test_half_precision_halves_the_cache_and_keeps_the_first_token_likely(llama):
    job, program = llama
    flags = ["--generate", *job.size_flags(3)]
    halved = [*flags, "--precision", "bf16"]
    full, half = (partita_json("plan", job.model, *each)["cache_bytes"] for each in (flags, halved))
    layers, heads, head_size = 3, 2, 8
    assert full == 2 * half == 2 * layers * 3 * heads * POSITIONS * head_size * 4
    assert partita_json("plan", job.model, *flags, "--strategy", "tp=2")["cache_bytes"] == half
    exact, rounded = (
        answer(job, each, prompts_of(job), count=1)["logprobs"]
        for each in (program, job.compile("dp=1", *halved))
    )
    np.testing.assert_allclose(rounded, exact, atol=0.02)


def test_a_finished_row_takes_the_next_prompt_at_once(llama):
    job, program = llama
    prompts = prompts_of(job, (2, 3, 11, 4))
    data = save_prompts(job.scratch / "prompts.safetensors", prompts, "tokens")
    flags = ["--data", data, "--out", job.scratch / "streamed", "--max-new-tokens", NEW, "--stream"]
    result = program.launch(*flags)
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [line["sample"] for line in lines[:6]] == [0, 1, 2, 0, 1, 3]
    assert [line["sample"] for line in lines if line["last"]] == [2, 0, 1, 3]
    assert "1 of the answers ended at the program's length of 12" in result.stderr


def test_a_stop_token_is_kept_and_ends_its_row(llama):
    job, program = llama
    tokens = answer(job, program, prompts_of(job))["tokens"]
    stops = np.isin(tokens, [tokens[1, 1], tokens[4, 0]])
    flags = ["--stop-token", tokens[1, 1], "--stop-token", tokens[4, 0]]
    found = answer(job, program, prompts_of(job), *flags)["tokens"]
    np.testing.assert_array_equal(found, np.where(stops.cumsum(1) - stops > 0, -1, tokens))


def test_a_sample_depends_on_its_seed_and_on_no_plan_or_neighbour(llama):
    job, program = llama
    other = job.compile("dp=2,tp=2", "--generate", *job.size_flags(4))
    prompts, flags = prompts_of(job), ["--temperature", 0.7, "--top-p", 0.9, "--seed"]
    own = answer(job, program, prompts, *flags, 3)["tokens"]
    replaced = [[5], *prompts[1:6]]
    np.testing.assert_array_equal(answer(job, other, replaced, *flags, 3)["tokens"][1:], own[1:6])
    assert (answer(job, program, prompts, *flags, 4)["tokens"] != own).mean() > 0.5


@pytest.mark.parametrize(("top_k", "top_p"), [(0, 1), (6, 1), (0, 0.6), (6, 0.8)])
def test_samples_have_the_distribution_that_transformers_gives(llama, top_k, top_p):
    from transformers import TopKLogitsWarper, TopPLogitsWarper

    job, program = llama
    draws, temperature = 6000, 0.05
    flags = ["--temperature", temperature, "--top-k", top_k, "--top-p", top_p]
    found = answer(job, program, [[7, 3]] * draws, *flags, count=1)
    with torch.no_grad():
        logits = job.workload.module(torch.tensor([[7, 3]]))[:, -1]
    scores = TopKLogitsWarper(top_k or logits.numel())(None, logits / temperature)
    shares = TopPLogitsWarper(top_p)(None, scores).softmax(-1)[0].numpy()
    counts = np.bincount(found["tokens"][:, 0], minlength=len(shares))
    assert not counts[shares == 0].any()
    assert (abs(counts - draws * shares) <= 5 * np.sqrt(draws * shares) + 2).all()
    plain = logits.log_softmax(-1)[0].numpy()
    np.testing.assert_allclose(found["logprobs"], plain[found["tokens"]], atol=1e-4)


@pytest.mark.parametrize(
    ("prompt", "complaint"),
    [
        ([], "of sample 1 are empty"),
        ([1] * 13, "of sample 1 are 13 tokens long, and prompt and answer together may have 12"),
        ([1] * 12, "of sample 1 are 12 tokens long"),
        ([80], "of sample 1 hold 80, which is out of range"),
    ],
)
def test_a_bad_prompt_is_named(llama, prompt, complaint):
    job, program = llama
    data = save_prompts(job.scratch / "bad.safetensors", [[1], prompt], "tokens")
    said = program.launch("--data", data, "--out", job.scratch / "none", status=2).stderr
    assert complaint in said


@pytest.mark.parametrize(
    ("name", "flags", "complaint"),
    [
        ("classifier", [], "--generate needs a causal language model"),
        ("llama", ["--strategy", "cp=2"], "--generate cannot go with cp>1"),
        ("llama", ["--loss", "causal-lm"], "excludes"),
    ],
)
def test_what_cannot_generate_is_refused(make_job, name, flags, complaint):
    job = make_job(name)
    said = partita("plan", job.model, "--generate", *job.size_flags(), *flags, status=2).stderr
    assert complaint in said
