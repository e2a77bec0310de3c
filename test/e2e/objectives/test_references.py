"""The losses that run a frozen model beside the trained one: DPO, distillation and GRPO."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import EMULATED, compile_program, partita, partita_json, run
from jobs import write_files
from safetensors.torch import load_file, save_file
from saved_models import save_chat_model
from torch import nn
from torch.nn import functional
from workloads import BATCH, IGNORED, STEPS, Workload, from_transformers

import partita as package
from devtools.environments import peers_python

LR, LENGTH = 0.02, 24
PLAIN_SGD = ["--lr", LR, "--momentum", 0, "--weight-decay", 0]
ALL_AXES = "dp=2,tp=2,pp=2,micro-batch=2"
WORDS = ["Peru", "Lima", "is", "the", "it", "What"]


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    """A folder with a saved model, its import, and preferences as records and as data."""
    folder = tmp_path_factory.mktemp("chat")
    model = save_chat_model(folder / "saved", attention_dropout=0.3)
    partita("import", folder / "saved", "-o", folder / "model.onnx")
    draw = np.random.default_rng(0)
    texts = [
        " " + " ".join(draw.choice(WORDS, draw.integers(1, 3))) for _ in range(3 * BATCH * STEPS)
    ]
    records = [
        {"prompt": prompt.strip(), "chosen": chosen, "rejected": rejected + "?"}
        for prompt, chosen, rejected in zip(texts[::3], texts[1::3], texts[2::3], strict=True)
    ]
    (folder / "pairs.jsonl").write_text("\n".join(map(json.dumps, records)))
    flags = ["--tokenizer", folder / "saved", "--no-template", "-o", folder / "pairs"]
    partita("data", folder / "pairs.jsonl", *flags)
    return folder, model


def descend(model, loss_of, steps=STEPS):
    """The losses of plain SGD, where `loss_of(model, rows)` takes a slice of the samples."""
    model, losses = copy.deepcopy(model), []
    optimizer = torch.optim.SGD(model.parameters(), LR)
    for step in range(steps):
        optimizer.zero_grad()
        losses.append(loss_of(model, slice(step * BATCH, (step + 1) * BATCH)))
        losses[-1].backward()
        optimizer.step()
    return [loss.item() for loss in losses]


def log_probabilities(model, ids, labels):
    logits = model(ids.long()).logits[:, :-1].transpose(1, 2)
    return -functional.cross_entropy(logits, labels[:, 1:].long(), reduction="none")


def dpo_of(data, reference, beta=0.1):
    def loss_of(model, rows):
        def gain(side):
            own = data[f"{side}_input_ids"][rows], data[f"{side}_labels"][rows]
            return (
                log_probabilities(model, *own) - log_probabilities(reference, *own).detach()
            ).sum(1)

        return -functional.logsigmoid(beta * (gain("chosen") - gain("rejected"))).mean()

    return loss_of


def compile_for(loss, model, folder, strategy, *flags):
    job = ["--loss", loss, "--batch", BATCH, "--optimizer", "sgd"]
    return compile_program(model, folder, strategy, *job, *flags)


@pytest.mark.parametrize(
    ("strategy", "flags"),
    [
        (ALL_AXES, ["--dim", f"seq={LENGTH}"]),
        ("cp=2,dp=2,zero=3", ["--dim", f"seq=16,{LENGTH}", *EMULATED]),
    ],
)
def test_dpo_keeps_to_the_weights_that_the_run_started_from(chat, strategy, flags, tmp_path):
    folder, model = chat
    model, data = copy.deepcopy(model), folder / "pairs.safetensors"
    model.lm_head.weight.data *= 0.7
    save_file(model.state_dict(), tmp_path / "tuned.safetensors")
    program = compile_for("dpo", folder / "model.onnx", tmp_path, strategy, "--beta", 0.3, *flags)
    training = program.train(data, 2, *PLAIN_SGD, "--weights", tmp_path / "tuned.safetensors")
    program.launch("--data", data, "--out", training.folder, "--steps", STEPS, "--eval-data", data)
    expected = descend(model, dpo_of(load_file(data), model, beta=0.3))
    np.testing.assert_allclose(training.metric("loss"), expected, rtol=5e-4)
    assert abs(training.metric("margin")[0]) < 1e-5 < abs(training.metric("margin")[1])
    assert training.metric("accuracy", "evaluations")[0] > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["dp=2,micro-batch=2", "tp=2", "pp=2,micro-batch=4", ALL_AXES])
def test_dpo_is_that_of_trl(chat, strategy, tmp_path):
    folder, script = chat[0], Path(__file__).parents[3] / "bench/trl_dpo.py"
    if not (theirs := folder / "trl.json").exists():
        flags = ["--batch", BATCH, "--steps", STEPS, "--lr", LR, "--optim", "sgd"]
        said = run(peers_python(), script, folder / "saved", folder / "pairs.jsonl", *flags).stdout
        theirs.write_text(said.splitlines()[-1])
    program = compile_for(
        "dpo", folder / "model.onnx", tmp_path, strategy, "--dim", f"seq={LENGTH}"
    )
    losses = program.train(folder / "pairs.safetensors", STEPS, *PLAIN_SGD).metric("loss")
    np.testing.assert_allclose(losses, json.loads(theirs.read_text())["losses"], rtol=5e-4)
    assert np.ptp(losses) > 0.01


def test_under_lora_the_reference_is_the_base_and_takes_no_memory(chat, tmp_path):
    folder, model = chat
    data, flags = (
        folder / "pairs.safetensors",
        ["--dim", f"seq={LENGTH}", "--lora", "*_proj.weight"],
    )

    def weight_bytes(loss):
        plan = partita_json("plan", folder / "model.onnx", "--loss", loss, "--batch", BATCH, *flags)
        return plan["memory"][0]["weights"]

    assert weight_bytes("dpo") == weight_bytes("causal-lm")
    program = compile_for("dpo", folder / "model.onnx", tmp_path, "tp=2,micro-batch=4", *flags)
    training = program.train(data, 1, "--lr", 1)
    partita("export", training.folder, "--model", folder / "model.onnx", "-o", f"{tmp_path}/tuned/")
    program.launch("--data", data, "--out", training.folder, "--steps", 2)
    tuned = type(model).from_pretrained(tmp_path / "tuned")
    expected = dpo_of(load_file(data), model)(tuned, slice(BATCH, 2 * BATCH)).item()
    np.testing.assert_allclose(training.metric("loss"), [np.log(2), expected], rtol=5e-4)
    assert abs(expected - np.log(2)) > 0.002


@pytest.mark.parametrize(
    ("strategy", "has_labels"),
    [(ALL_AXES, True), pytest.param("dp=1", False, marks=pytest.mark.slow)],
)
def test_distillation(make_job, strategy, has_labels, tmp_path):
    student, temperature, sizes = make_job("llama"), 2, {"n_layer": 2, "n_embd": 16, "n_head": 2}
    wise = from_transformers("gpt2", **sizes, vocab_size=80, initializer_range=0.5)
    wise.module.eval()
    write_files(wise, tmp_path)
    tokens = student.workload.inputs["tokens"]
    labels = tokens.where(torch.rand(tokens.shape, generator=torch.Generator()) < 0.6, IGNORED)
    save_file({"tokens": tokens} | ({"labels": labels} if has_labels else {}), tmp_path / "data")

    def loss_of(model, rows):
        own = (model(tokens[rows]) / temperature).log_softmax(-1)
        wanted = (wise.module(tokens[rows]).detach() / temperature).softmax(-1)
        each = functional.kl_div(own, wanted, reduction="none").sum(-1) * temperature**2
        return (each[:, :-1][labels[rows, 1:] != IGNORED] if has_labels else each).mean()

    flags = [
        "--teacher",
        tmp_path / "model.onnx",
        "--temperature",
        temperature,
        *student.size_flags()[2:],
    ]
    program = compile_for("distill", student.model, tmp_path, strategy, *flags)
    training = program.train(tmp_path / "data", STEPS, *PLAIN_SGD)
    np.testing.assert_allclose(
        training.metric("loss"), descend(student.workload.module, loss_of), rtol=5e-4
    )
    assert training.export(student.model).exists()


@pytest.mark.parametrize("loss", ["distill", "dpo"])
def test_neither_models_logits_ever_exist_whole(loss, tmp_path):
    vocabulary, length, paths = 8192, 256, []
    torch.manual_seed(0)
    tokens = torch.randint(vocabulary, (2, 2 * BATCH, length))
    models = [nn.Sequential(nn.Embedding(vocabulary, 8), nn.Linear(8, vocabulary)) for _ in "st"]
    for name, model in zip("st", models, strict=True):
        paths.append(tmp_path / name / "model.onnx")
        write_files(Workload(model, {"tokens": tokens[0]}, loss), tmp_path / name)
    initial = copy.deepcopy(models[0])

    def loss_of(model, rows):
        if loss == "distill":
            wanted = models[1](tokens[0, rows]).detach().softmax(-1)
            own = model(tokens[0, rows]).log_softmax(-1)
            return functional.kl_div(own, wanted, reduction="sum") / (BATCH * length)
        ids = tokens[:, rows].flatten(0, 1)
        own, before = (
            functional.cross_entropy(
                each(ids)[:, :-1].flatten(0, 1), ids[:, 1:].flatten(), reduction="none"
            )
            for each in (model, initial)
        )
        gains = (before.detach() - own).view(2, BATCH, -1).sum(2)
        return -functional.logsigmoid(0.1 * (gains[0] - gains[1])).mean()

    names = ["tokens"] if loss == "distill" else ["chosen_tokens", "rejected_tokens"]
    save_file(
        {name: each.clone() for name, each in zip(names, tokens, strict=False)}, tmp_path / "data"
    )
    flags, whole = ["--teacher", paths[1]] if loss == "distill" else [], f"micro-batch={BATCH}"
    plan = partita_json(
        "plan", paths[0], "--loss", loss, "--batch", BATCH, "--strategy", whole, *flags
    )
    assert plan["memory"][0]["activations"] < 4 * len(names) * BATCH * length * vocabulary
    training = compile_for(loss, paths[0], tmp_path, whole, *flags).train(
        tmp_path / "data", 2, *PLAIN_SGD
    )
    np.testing.assert_allclose(training.metric("loss"), descend(models[0], loss_of, 2), rtol=5e-4)
    gradients = torch.autograd.grad(loss_of(models[0], slice(BATCH)), list(models[0].parameters()))
    assert training.metric("grad_norm")[0] == pytest.approx(
        nn.utils.get_total_norm(gradients).item(), 5e-4
    )


@pytest.mark.parametrize(
    ("teacher", "complaint"),
    [(None, "needs --teacher"), ("absent.onnx", "absent.onnx"), ("chat", "it takes 'input_ids'")],
)
def test_a_teacher_that_does_not_suit_is_named(make_job, chat, teacher, complaint):
    job, path = make_job("llama"), chat[0] / "model.onnx" if teacher == "chat" else teacher
    flags = ["--loss", "distill", *job.size_flags(), *(["--teacher", path] if path else [])]
    assert complaint in partita("plan", job.model, *flags, status=2).stderr


@pytest.mark.parametrize("strategy", ["dp=2,micro-batch=2", "tp=2,pp=2,micro-batch=4"])
def test_a_live_program_generates_from_the_weights_that_it_trains(chat, strategy, tmp_path):
    folder, initial = chat
    model, beta, prompts = copy.deepcopy(initial), 0.5, torch.arange(4, 4 + 3 * BATCH).view(-1, 3)
    flags = ["--dim", f"seq={LENGTH}", "--beta", beta]
    program = compile_for("grpo", folder / "model.onnx", tmp_path, strategy, *flags)
    optimizer, advantages = torch.optim.SGD(model.parameters(), 0.1), torch.linspace(-1, 2, BATCH)
    with package.start(program.path, steps=2, lr=0.1, momentum=0, weight_decay=0) as live:
        for step in range(3):
            found = live.generate(
                {"input_ids": prompts}, max_new_tokens=4, temperature=1, stop_token="none"
            )
            ids = torch.cat([prompts, torch.tensor(found["tokens"])], 1)
            batch = {"input_ids": ids, "labels": ids.index_fill(1, torch.arange(3), IGNORED)}
            own, before = (
                log_probabilities(each, *batch.values())[:, 2:] for each in (model, initial)
            )
            np.testing.assert_allclose(found["logprobs"], own.detach(), rtol=5e-4, atol=1e-4)
            batch["advantages"] = advantages
            if step == 2:
                break
            with pytest.raises(package.InputError, match="takes 8 samples, and has been given 3"):
                live.train({name: each[:3] for name, each in batch.items()})
            gap = before.detach() - own
            kl = (gap.exp() - gap - 1).mean()
            loss = beta * kl - ((own - own.detach()).exp() * advantages[:, None]).mean()
            assert live.evaluate(batch)["loss"] == pytest.approx(loss.item(), rel=5e-4)
            metrics = live.train(batch)
            assert [metrics["loss"], metrics["kl"]] == pytest.approx(
                [loss.item(), kl.item()], 5e-4, 1e-6
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with pytest.raises(package.InputError, match="the run has ended, at step 2"):
            live.train(batch)
        with pytest.raises(package.InputError, match="cannot infer"):
            live.infer(batch)


def test_a_live_program_infers(make_job):
    job = make_job("regressor")
    (x,) = job.workload.inputs.values()
    with package.start(job.compile("dp=2", *job.size_flags()).path) as live:
        for rows in (x[:3], x[3:]):
            found = live.infer(dict.fromkeys(job.workload.inputs, rows))["output"]
            np.testing.assert_allclose(found, job.workload.module(rows).detach(), atol=1e-5)


@pytest.mark.slow
def test_grpo_raises_a_reward_and_resumes(chat, tmp_path):
    def reward(prompt, answer):
        return sum(letter.islower() for letter in answer) / max(len(answer), 1)

    def rewards_until(steps, out):
        log = []
        flags = {"lr": 0.03, "max_new_tokens": 4, "group": 8, "on_step": log.append}
        package.grpo(
            chat[0] / "model.onnx", WORDS, reward, steps=steps, out=tmp_path / out, **flags
        )
        return [each["reward"] for each in log]

    rewards = rewards_until(15, "parts") + rewards_until(30, "parts")
    assert len(rewards) == 30
    assert np.mean(rewards[-5:]) > np.mean(rewards[:5]) + 0.2
