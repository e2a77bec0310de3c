"""A loss that is written in PyTorch trains as a plain loop on the whole batch does."""

import copy
from functools import cache

import pytest
import torch
from commands import HAS_CUDA
from torch import nn
from torch.nn import functional

import partita

BATCH, STEPS, WIDTH = 8, 3, 6
EMULATED = {"target": "cuda-emulated"} if HAS_CUDA else {}
SGD = {"lr": 0.2, "momentum": 0.9, "weight_decay": 0.01}
ADAMW = {"lr": 0.01, "eps": 1e-3, "weight_decay": 0.1}


def tower(*middle):
    hidden = [each for _ in range(3) for each in (nn.Linear(16, 16), nn.Tanh())]
    return nn.Sequential(nn.Linear(WIDTH, 16), *middle, *hidden, nn.Linear(16, WIDTH))


def contrastive(models, batch):
    a, b = (functional.normalize(models[n](batch[x])) for n, x in (("left", "x"), ("right", "y")))
    logits, own = a @ b.T * models["scale"].weight[0].exp(), torch.arange(len(a))
    loss = functional.cross_entropy(logits, own) + functional.cross_entropy(logits.T, own)
    return {"loss": loss, "accuracy": (logits.argmax(1) == own).float().mean()}


def siamese(models, batch):
    """One tower runs twice, and samples attract each other by their integer classes."""
    a, b = models["left"](batch["x"]), models["left"](batch["y"])
    same = batch["kind"][:, None] == batch["kind"]
    return -((a @ b.T).log_softmax(1) * same).sum() / same.sum()


def masked_mean(models, batch):
    """The right tower is frozen, and so drops nothing out."""
    errors = (models["left"](batch["x"]) - models["right"](batch["y"])) ** 2
    return {
        "loss": errors.where(batch["mask"], 0).sum() / batch["mask"].sum(),
        "top": errors.mean(),
    }


def dice(models, batch):
    guess = models["left"](batch["x"]).sigmoid()
    return 1 - 2 * (guess * batch["mask"]).sum() / (guess.sum() + batch["mask"].sum())


def critic(models, batch):
    real, fake = models["right"](batch["y"]), models["right"](models["left"](batch["x"]).detach())
    return {
        "loss": functional.softplus(-real).mean() + functional.softplus(fake).mean(),
        "real": real,
    }


def maker(models, batch):
    return functional.softplus(-models["right"](models["left"](batch["x"]))).mean()


GAN = [partita.Update(critic, train="right.*"), partita.Update(maker, train=["left.*"])]
OBJECTIVES = {each.__name__: each for each in (contrastive, siamese, masked_mean, dice)}


def make(name):
    torch.manual_seed(0)
    middle = [nn.BatchNorm1d(16)] if name == "dcgan" else []
    models = {
        "left": tower(*middle),
        "right": tower(*copy.deepcopy(middle)),
        "scale": nn.Linear(1, 1),
    }
    if name == "masked_mean":
        models["right"] = tower(nn.Dropout()).requires_grad_(False)
    count = BATCH * STEPS
    data = {each: torch.randn(count, WIDTH) for each in "xy"}
    data |= {
        "mask": torch.rand(count, WIDTH) < torch.rand(count, 1),
        "kind": torch.randint(3, [count]),
    }
    return models, data


@cache
def captured(name):
    models, data = make(name)
    job = {"loss": OBJECTIVES[name]} if name in OBJECTIVES else {"updates": GAN}
    return partita.plan(models, example={k: v[:2] for k, v in data.items()}, batch=BATCH, **job)


def train_in_pytorch(name, optimizer, recipe):
    models, data = make(name)
    models = nn.ModuleDict(models)
    if name == "masked_mean":
        models["right"].eval()
    turns = [(critic, models["right"]), (maker, models["left"])]
    turns = [(OBJECTIVES[name], models)] if name in OBJECTIVES else turns
    optimizers, log = [optimizer(part.parameters(), **recipe) for _, part in turns], []
    for step in range(STEPS):
        batch, logged = {key: value.split(BATCH)[step] for key, value in data.items()}, {}
        for (loss, _), own in zip(turns, optimizers, strict=True):
            models.zero_grad()
            results = loss(models, batch)
            results = results if isinstance(results, dict) else {"loss": results}
            results["loss"].backward()
            own.step()
            results |= {loss.__name__: results["loss"]} if len(turns) > 1 else {}
            logged = {key: value.mean().item() for key, value in results.items()} | logged
        log.append(logged)
    return models, log


@pytest.mark.parametrize(
    ("name", "strategy", "flags"),
    [
        ("contrastive", "dp=2,tp=2,pp=2,micro-batch=2", {}),
        ("contrastive", "dp=2,zero=3,micro-batch=1,recompute=full", EMULATED),
        ("contrastive", "dp=2,micro-batch=4", {}),
        ("siamese", "pp=2,micro-batch=2,schedule=zero-bubble", {}),
        ("masked_mean", "dp=2,pp=2,micro-batch=1", {}),
        ("dice", "tp=2,micro-batch=2", {}),
        ("gan", "dp=2,tp=2,pp=2,micro-batch=2", {}),
        ("gan", "dp=2,zero=3,micro-batch=2", EMULATED),
        ("dcgan", "dp=2", {}),
    ],
)
def test_it_trains_as_pytorch_does(name, strategy, flags, tmp_path):
    plan, (models, data) = captured(name), make(name)
    optimizer, recipe = (torch.optim.AdamW, ADAMW) if "gan" in name else (torch.optim.SGD, SGD)
    flags = {**plan.job, "strategy": strategy, "optimizer": optimizer.__name__.lower(), **flags}
    program = partita.compile(plan.model, **flags)
    for steps in (1, STEPS):
        run = partita.run(program, data, out=tmp_path, steps=steps, no_shuffle=True, **recipe)
    partita.export(run, models)

    expected, log = train_in_pytorch(name, optimizer, recipe)
    for found, wanted in zip(run.metrics, log, strict=True):
        assert {key: found[key] for key in wanted} == pytest.approx(wanted, rel=5e-4, abs=1e-6)
    found = nn.ModuleDict(models).state_dict()
    # ONNX defines a running variance otherwise, and counts no batches.
    for key, wanted in expected.state_dict().items():
        if not key.endswith(("running_var", "num_batches_tracked")):
            torch.testing.assert_close(found[key], wanted, rtol=5e-4, atol=2e-5, msg=key)


def test_only_a_loss_that_mixes_samples_pays_for_a_second_forward_pass():
    def share_of_extra_time(name):
        plan = captured(name)
        flags = plan.job | {"cluster": "1xA100-80GB"}
        one, two = (partita.plan(plan.model, **flags, strategy={"micro_batch": n}) for n in (8, 4))
        return sum(each["flops"] for each in two.report["implementations"]) / sum(
            each["flops"] for each in one.report["implementations"]
        )

    assert share_of_extra_time("masked_mean") == pytest.approx(1)
    assert 1.3 < share_of_extra_time("dice") < 1.4


def branching(models, batch):
    output = models["left"](batch["x"]).mean()
    if output > 0:
        return output
    return -output


def penalty(models, batch):
    x = batch["x"].requires_grad_()
    return torch.autograd.grad(models["left"](x).sum(), x, create_graph=True)[0].norm()


@pytest.mark.parametrize(
    ("job", "complaint"),
    [
        ({"loss": branching}, r"a tensor's value.*\n.*test_functions.py:\d+: if output > 0:"),
        ({"loss": penalty}, r"gradient penalty.*\n.*test_functions.py:\d+: return torch.autograd"),
        ({"loss": lambda models, batch: models["left"](batch["x"])}, "must return a scalar"),
        ({"loss": dice, "updates": GAN}, "either loss= or updates="),
        ({"updates": [dice]}, "a list of partita.Update"),
    ],
)
def test_what_cannot_be_captured_is_named(job, complaint):
    models, data = make("dice")
    with pytest.raises(partita.InputError, match=complaint):
        partita.plan(models, example=data, **job)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ({"update": ["critic=right.*", "maker=*"]}, "two updates would train 'right."),
        ({"update": ["critic=middle.*"]}, "'middle.\\*' matches no trained weight"),
        ({"update": ["critic=scale.*"]}, "matches no trained weight|depends on no trained weight"),
        ({"metric": ["lr"]}, "already has a field of that name"),
        ({"metric": ["fake"]}, "has no output 'fake'"),
        ({"beta": 0.1}, "--beta: it needs --loss dpo or grpo"),
    ],
)
def test_a_bad_update_or_metric_is_named(flags, complaint):
    plan = captured("gan")
    with pytest.raises(partita.InputError, match=complaint):
        partita.plan(plan, **flags)
