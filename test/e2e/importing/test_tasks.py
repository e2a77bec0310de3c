"""Embeddings, question answering and speech, each with its loss."""

import numpy as np
import pytest
import torch
from commands import compile_program
from safetensors.torch import save_file
from saved_models import save_model
from torch.nn import functional
from workloads import IGNORED

from partita.commands import main

pytestmark = pytest.mark.thorough

BATCH, LENGTH, STEPS, LR = 4, 7, 2, 0.01
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 11}
SIZES |= {"intermediate_size": 8, "initializer_range": 0.3}


def text(side=""):
    mask = (torch.arange(LENGTH) < torch.randint(3, LENGTH + 1, (BATCH, 1))).long()
    return {
        f"{side}input_ids": torch.randint(1, 11, mask.shape) * mask,
        f"{side}attention_mask": mask,
    }


def embedding(folder):
    model = save_model(folder, "AutoModel", "bert", **SIZES)
    data = text("anchor_") | text("positive_")

    def embed(side):
        mask = data[f"{side}_attention_mask"]
        hidden = model(data[f"{side}_input_ids"], mask).last_hidden_state
        return functional.normalize((hidden * mask[..., None]).sum(1))

    def loss():
        scores = embed("anchor") @ embed("positive").T / 0.05
        return functional.cross_entropy(scores, torch.arange(BATCH))

    return model, data, loss, ["--loss=contrastive", f"--dim=seq={LENGTH}"]


def question_answering(folder):
    model = save_model(folder, "AutoModelForQuestionAnswering", "bert", **SIZES)
    inputs, labels = text(), torch.randint(3, (BATCH, 2))

    def loss():
        found = model(**inputs)
        logits = torch.stack([found.start_logits, found.end_logits], 2)
        is_padding = inputs["attention_mask"][..., None] == 0
        return functional.cross_entropy(logits.masked_fill(is_padding, -torch.inf), labels)

    return model, inputs | {"labels": labels}, loss, ["--loss=cross-entropy", f"--dim=seq={LENGTH}"]


def ctc(folder):
    sizes = {"conv_dim": (8, 8), "conv_stride": (3, 2), "conv_kernel": (4, 3)}
    sizes |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    model = save_model(
        folder, "AutoModelForCTC", "wav2vec2", **SIZES, **sizes, ctc_loss_reduction="mean"
    )
    labels = torch.full((BATCH, 9), IGNORED)
    for row, tokens in zip(labels, ([1, 1, 2], [5], [3, 4, 3, 3, 9], [7, 8]), strict=True):
        row[: len(tokens)] = torch.tensor(tokens)
    data = {"input_values": torch.randn(BATCH, 60), "labels": labels}
    return model, data, lambda: model(**data).loss, ["--loss=ctc", "--dim=samples=60"]


@pytest.mark.parametrize(
    ("create", "strategy"),
    [(embedding, "dp=2,micro-batch=1"), (question_answering, "tp=2"), (ctc, "dp=2")],
)
def test_training_follows_transformers(create, strategy, tmp_path):
    model, data, loss_of, flags = create(tmp_path / "saved")
    task, file = create.__name__.replace("_", "-"), tmp_path / "model.onnx"
    assert main(["import", f"{tmp_path}/saved", f"--task={task}", "--no-dropout", f"-o{file}"]) == 0
    save_file(data, tmp_path / "data.safetensors")
    program = compile_program(file, tmp_path, strategy, "--batch", BATCH, "--optimizer=sgd", *flags)
    found = program.train(tmp_path / "data.safetensors", STEPS, "--lr", LR).metric("loss")
    optimizer, wanted = torch.optim.SGD(model.parameters(), LR), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        (loss := loss_of()).backward()
        optimizer.step()
        wanted.append(loss.item())
    np.testing.assert_allclose(found, wanted, rtol=1e-4)
