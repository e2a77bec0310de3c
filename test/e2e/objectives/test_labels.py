"""Label smoothing, the labels that `masked-lm` makes for itself, and records of preferences."""

import numpy as np
import pytest
import torch
from commands import compile_program
from commands import partita as tool
from safetensors.numpy import load_file, save_file
from saved_models import make_tokenizer, save_model
from torch import nn
from torch.nn import functional
from workloads import BATCH

import partita
from partita.data.forms import record_of

QUESTION, GOOD, BAD = (
    {"role": role, "content": text}
    for role, text in (("user", "Q"), ("assistant", "good"), ("assistant", "bad"))
)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_label_smoothing(make_job, is_weighted):
    job = make_job("uneven_labels")
    module, (tokens,) = job.workload.module, job.workload.inputs.values()
    logits = module(tokens[:BATCH]).flatten(0, -2)
    weights = torch.linspace(0.5, 2, logits.shape[-1]) if is_weighted else None
    labels = job.workload.labels[:BATCH].flatten()
    loss = functional.cross_entropy(logits, labels, weights, label_smoothing=0.2)
    norm = nn.utils.get_total_norm(torch.autograd.grad(loss, list(module.parameters())))

    flags = ["--class-weights", ",".join(map(str, weights.tolist()))] if is_weighted else []
    flags += [*job.training_flags(), "--label-smoothing", 0.2]
    training = job.compile("dp=2,tp=2,micro-batch=2", *flags).train(job.data, 1)
    found = [training.metric(name)[0] for name in ("loss", "grad_norm")]
    assert found == pytest.approx([loss.item(), norm.item()], rel=1e-4)


def test_a_resume_reports_a_changed_loss(make_job):
    job = make_job("uneven_labels")
    plain, smoothed = (
        job.compile("dp=1", *job.training_flags(), "--label-smoothing", share) for share in (0, 0.2)
    )
    run = ["--data", job.data, "--out", plain.train(job.data, 1).folder]
    assert "is now" not in plain.launch(*run, "--steps", 2).stderr
    assert "--label-smoothing was 0, and is now 0.2" in smoothed.launch(*run, "--steps", 3).stderr


class Table(nn.Module):
    """From zeros, a step's gradient says how often each token was shown for each label."""

    def __init__(self, vocabulary):
        super().__init__()
        self.table = nn.Parameter(torch.zeros(vocabulary, vocabulary))

    def forward(self, input_ids, attention_mask):
        return functional.embedding(input_ids, self.table) + 0 * attention_mask[..., None]


def test_masked_lm_masks_as_bert_does_whatever_the_plan(tmp_path):
    vocabulary, mask, special, padding, word = 50, 0, 1, 2, 3
    tokens = np.tile([special, *[word] * 1000, *[padding] * 23], (BATCH, 1))
    data = {"input_ids": tokens, "attention_mask": (tokens != padding).astype(np.int64)}
    save_file(data, tmp_path / "data")
    model = partita.plan(Table(vocabulary), example=data, batch=BATCH).model
    flags = ["--loss", "masked-lm", "--batch", BATCH, "--optimizer", "sgd"]
    flags += ["--mask-token", mask, "--special-token", special]

    def gradient(program, steps=1, seed=0):
        """Negated, and summed over the steps."""
        recipe = ["--lr", 1e-6, "--momentum", 0, "--weight-decay", 0, "--seed", seed]
        run = program.train(tmp_path / "data", steps, *recipe)
        return load_file(run.folder / f"checkpoint-{steps:08}/weights.safetensors")["table"] * 1e6

    one, many = (
        compile_program(model.path, tmp_path / str(n), strategy, *flags)
        for n, strategy in enumerate(["dp=1", "dp=2,cp=2,micro-batch=2"])
    )
    first = gradient(one)
    np.testing.assert_allclose(gradient(many), first, atol=1e-5)
    assert (np.delete(first, word, 1) <= 0).all()
    shown = first[:, word] / first[:, word].sum()
    assert [shown[mask], shown[word]] == pytest.approx([0.8, 0.1], abs=0.035)
    assert (shown > 0).sum() > 35
    # The rarest token was shown once, which tells how many were asked for.
    assert 1 / shown[shown > 0].min() == pytest.approx(0.15 * 1000 * BATCH, rel=0.1)
    for other in (gradient(one, seed=1), gradient(one, steps=2) - first):
        assert np.abs(other - first).max() > 1e-3


@pytest.mark.slow
def test_masked_lm_knows_the_special_tokens_of_an_imported_model(tmp_path):
    tokenizer = make_tokenizer()
    tokenizer.add_special_tokens({"mask_token": "<mask>"})
    tokenizer.save_pretrained(tmp_path)
    sizes = {"hidden_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
    save_model(tmp_path, "AutoModelForMaskedLM", "bert", vocab_size=len(tokenizer), **sizes)
    tool("import", tmp_path, "-o", tmp_path / "m.onnx")
    program = partita.compile(tmp_path / "m.onnx", loss="masked-lm", batch=2, dim={"seq": 64})
    tokens = np.repeat([tokenizer.bos_token_id, 50], 2 * 64).reshape(4, 64)
    run = partita.run(program, {"input_ids": tokens}, no_shuffle=True)
    assert run.losses[0] == 0 < run.losses[1]


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": [QUESTION], "chosen": [GOOD], "rejected": [BAD]},
        {"prompt": [QUESTION], "chosen": "good", "rejected": "bad"},
        {"prompt": "Q", "chosen": [GOOD], "rejected": [BAD]},
        {"prompt": "Q", "chosen": [QUESTION, GOOD], "rejected": [QUESTION, BAD], "messages": []},
        {"chosen": [QUESTION, GOOD], "rejected": [QUESTION, BAD]},
    ],
)
def test_preferences_are_read_in_each_usual_form(fields):
    found = record_of(fields, "here")
    assert [(each.messages, each.first_learned) for each in (found.chosen, found.rejected)] == [
        ([QUESTION, GOOD], 1),
        ([QUESTION, BAD], 1),
    ]


@pytest.mark.parametrize("answers", [("good", "bad"), ([GOOD], [BAD])])
def test_preferences_need_a_prompt(answers):
    with pytest.raises(partita.InputError, match=r"here: .*prompt"):
        record_of(dict(zip(("chosen", "rejected"), answers, strict=True)), "here")
