"""What a PyTorch module does in training is carried into its graph, or training is refused."""

import copy
import itertools

import numpy as np
import pytest
import torch
from commands import compile_program
from commands import partita as tool
from safetensors.torch import load_file, save_file
from saved_models import save_model
from torch import nn

import partita
from partita.commands import main

pytestmark = pytest.mark.thorough

SIZES = {
    "num_hidden_layers": 1,
    "hidden_size": 16,
    "num_attention_heads": 2,
    "intermediate_size": 8,
}
SIZES |= {"vocab_size": 30, "initializer_range": 0.4}
IDS = torch.arange(3, 27).reshape(2, 12)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


class Clipping(Reversal):
    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-5, 5)


class Logarithm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.log()

    @staticmethod
    def backward(ctx, gradient):
        return gradient / ctx.saved_tensors[0]


class After(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.layer, self.function = nn.Linear(3, 3), function

    def forward(self, x):
        return self.function(self.layer(x))


def with_hook():
    layer = nn.Linear(3, 3)
    layer.weight.register_hook(torch.neg)
    return layer


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: After(Reversal.apply), "Reversal.backward"),
        (lambda: After(Clipping.apply), "Clipping.backward"),
        (
            lambda: After(lambda h: (h.register_hook(torch.neg) if h.requires_grad else 0, h)[1]),
            "register_hook",
        ),
        (with_hook, "gradient hook"),
        (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(3, 3)), "forward updates"),
        # Its vectors have converged, until training moves the weight.
        (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(3, 1)), "forward updates"),
        (lambda: After(nn.BatchNorm1d(3, momentum=None)), "momentum=None"),
        (lambda: After(lambda h: Logarithm.apply(h.exp() + 1)), None),
    ],
)
def test_a_module_whose_training_would_differ_only_infers(make, cause):
    inferring = partita.plan(make(), example=torch.randn(2, 3), batch=2)
    if cause is None:
        assert partita.plan(inferring, loss="mse").fits
        return
    with pytest.raises(partita.InputError, match=cause):
        partita.plan(inferring, loss="mse")


def test_the_padding_row_of_an_embedding_stays():
    ids, y = torch.tensor([[1, 2], [2, 0]]), torch.ones(2, 2, 3)
    table = nn.Embedding(4, 3, padding_idx=2)
    before = copy.deepcopy(table)
    job = {"example": ids, "loss": "mse", "batch": 2, "optimizer": "sgd"}
    partita.export(partita.run(partita.compile(table, **job), (ids, y), lr=1), table)
    assert (table.weight != before.weight).any(1).tolist() == [True, True, False, False]
    with pytest.raises(partita.InputError, match="scale_grad_by_freq"):
        partita.plan(nn.Embedding(4, 3, scale_grad_by_freq=True), **job)


class Recurrent(nn.Module):
    def __init__(self, rate):
        super().__init__()
        self.layers = nn.LSTM(
            2, 3, 2, dropout=rate, batch_first=True, bidirectional=True, proj_size=2
        )

    def forward(self, x):
        output, (hidden, cell) = self.layers(x)
        return output + (hidden + cell[..., 1:]).permute(1, 2, 0).sum(1, keepdim=True)


def test_recurrent_layers_keep_their_dropout():
    torch.manual_seed(0)
    module, x, y = Recurrent(0.5), torch.randn(2, 3, 2), torch.zeros(2, 3, 4)
    program = partita.compile(module, example=x, loss="mse", batch=2)
    run = partita.run(program, (x, y), eval_data=(x, y), steps=3, lr=0, no_shuffle=True)
    assert len(set(run.losses)) == 3
    assert run.evaluations[0]["loss"] == pytest.approx(module.eval()(x).square().mean().item())


def imported(folder, auto_class, kind, **settings):
    model = save_model(folder / "saved", auto_class, kind, **settings)
    assert main(["import", str(folder / "saved"), "-o", str(folder / "model.onnx")]) == 0
    save_file({"input_ids": IDS}, folder / "data")
    return model


def compile_imported(folder, strategy, *flags):
    sizes = ["--batch", 2, "--dim", "seq=12"]
    return compile_program(folder / "model.onnx", folder / "built", strategy, *sizes, *flags)


def test_layer_drop_skips_whole_layers(tmp_path):
    sizes = SIZES | {
        "num_hidden_layers": 2,
        "ffn_dim": 8,
        "word_embed_proj_dim": 16,
        "init_std": 0.4,
    }
    model = imported(tmp_path, "AutoModelForCausalLM", "opt", layerdrop=0.5, dropout=0.0, **sizes)
    program = compile_imported(tmp_path, "dp=2", "--loss", "causal-lm")
    losses = program.train(tmp_path / "data", 40, "--lr", 0).metric("loss")
    layers, possible = list(model.model.decoder.layers), []
    for kept in itertools.product([False, True], repeat=2):
        model.model.decoder.layers = nn.ModuleList(itertools.compress(layers, kept))
        possible.append(model(IDS, labels=IDS, use_cache=False).loss.item())
    assert np.unique(losses) == pytest.approx(sorted(possible), rel=1e-5)


@pytest.mark.parametrize("limit", [8, 12])
@pytest.mark.parametrize("kind", ["longrope", "dynamic"])
def test_rotary_frequencies_follow_the_length(tmp_path, kind, limit):
    rope = {"rope_type": kind, "rope_theta": 100.0, "factor": 4.0}
    if kind == "longrope":
        rope |= {
            "original_max_position_embeddings": limit,
            "short_factor": [1.0] * 4,
            "long_factor": [1.0, 2, 3, 4],
        }
    longest = 4 * limit if kind == "longrope" else limit
    model = imported(
        tmp_path,
        "AutoModelForCausalLM",
        "llama",
        rope_parameters=rope,
        max_position_embeddings=longest,
        **SIZES,
    )
    logits = compile_imported(tmp_path, "dp=1").infer(tmp_path / "data")["logits"]
    np.testing.assert_allclose(logits, model(IDS).logits.detach(), atol=1e-4)


def test_experts_train_with_their_router_loss_and_export_under_the_hubs_names(tmp_path):
    experts = {"num_local_experts": 4, "num_key_value_heads": 2, "output_router_logits": True}
    model = imported(
        tmp_path, "AutoModelForCausalLM", "mixtral", router_aux_loss_coef=0.5, **experts, **SIZES
    )
    loss = model(IDS, labels=IDS).loss
    norm = torch.cat(
        [each.flatten() for each in torch.autograd.grad(loss, list(model.parameters()))]
    ).norm()
    program = compile_imported(tmp_path, "dp=2", "--loss", "causal-lm")
    run = program.train(tmp_path / "data", 1, "--lr", 0)
    assert [*run.metric("loss"), *run.metric("grad_norm")] == pytest.approx(
        [loss.item(), norm.item()], rel=1e-4
    )

    tool("export", run.folder, "--model", tmp_path / "model.onnx", "-o", tmp_path / "tuned")
    found, wanted = (
        load_file(tmp_path / name / "model.safetensors") for name in ("tuned", "saved")
    )
    assert any(name.endswith("experts.3.w3.weight") for name in wanted)
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)
    assert program.train(tmp_path / "data", 1, "--weights", tmp_path / "tuned").metric(
        "loss"
    ) == run.metric("loss")


def test_positions_past_the_table_are_refused(tmp_path):
    imported(tmp_path, "AutoModelForMaskedLM", "roberta", max_position_embeddings=13, **SIZES)
    said = compile_imported(tmp_path, "dp=1").launch(
        "--data", tmp_path / "data", "--out", tmp_path / "out", status=2
    )
    assert "position_embeddings" in said.stderr and "size of 13" in said.stderr

    imported(tmp_path, "AutoModelForMaskedLM", "bert", max_position_embeddings=10, **SIZES)
    said = tool("plan", tmp_path / "model.onnx", "--batch", 2, "--dim", "seq=12", status=2)
    assert "--dim seq=10" in said.stderr


def test_images_have_the_size_that_the_processor_gives(tmp_path):
    (tmp_path / "saved").mkdir()
    processor = """{"image_processor_type": "BitImageProcessor", "do_center_crop": true,
                    "crop_size": {"height": 8, "width": 8}}"""
    (tmp_path / "saved/preprocessor_config.json").write_text(processor)
    imported(
        tmp_path, "AutoModelForImageClassification", "dinov2", image_size=16, patch_size=4, **SIZES
    )
    assert partita.inspect(tmp_path / "model.onnx").report["inputs"][0]["shape"][1:] == [3, 8, 8]


def test_a_model_that_lacks_weights_outside_its_head_is_refused(tmp_path, capsys):
    save_model(tmp_path, "AutoModelForCausalLM", "llama", **SIZES)
    weights = load_file(tmp_path / "model.safetensors")
    del weights["model.layers.0.mlp.up_proj.weight"]
    save_file(weights, tmp_path / "model.safetensors")
    assert main(["import", str(tmp_path), "-o", str(tmp_path / "model.onnx")]) == 2
    assert "up_proj" in capsys.readouterr().err
