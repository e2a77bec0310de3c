"""`partita train`, and the forms in which its result goes elsewhere."""

import json
import shutil
import subprocess

import gguf
import numpy as np
import peft
import pytest
import torch
import transformers
from commands import Training, compile_program, partita, run
from safetensors.torch import save_file
from saved_models import save_chat_model, save_model

from partita.commands import main

TOKENS = torch.arange(4, 12)[None]
PLACES = [("Peru", "Lima"), ("France", "Paris"), ("the sea", "It is")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("train")
    save_chat_model(folder / "base")
    rows = "".join(f"{place};{answer}\n" for place, answer in PLACES * 14)
    (folder / "chats.csv").write_text("Prompt;Response\n" + rows)
    return folder


def train(folder, *flags, status=0):
    flags = ["--lora", "q_proj,v_proj", "--lr", 0.02, *flags, "-o", folder / "tuned"]
    return partita("train", folder / "base", folder / "chats.csv", *flags, status=status)


@pytest.fixture(scope="module")
def said(folder):
    return train(folder).stdout


def logits_of(model):
    with torch.no_grad():
        return model(TOKENS).logits.numpy()


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


def test_it_says_what_it_chose_and_the_result_is_better(folder, said):
    assert "trains     1,024 of" in said and "15 steps of 8 samples" in said
    before, *_, after = Training(folder / "tuned/run").metric("loss", "evaluations")
    assert after < 0.9 * before and f"{after:.4f} at the end" in said
    assert min(Training(folder / "tuned/run").metric("tokens_per_second")) > 0
    assert "<svg" in (folder / "tuned/run/curves.html").read_text()
    assert transformers.AutoTokenizer.from_pretrained(folder / "tuned").chat_template


@pytest.mark.usefixtures("said")
def test_the_same_command_repeats_no_stage(folder):
    log = (folder / "tuned/run/metrics.jsonl").read_text()
    again = train(folder).stderr
    assert not any(stage in again for stage in ("reading", "importing", "compiling"))
    assert (folder / "tuned/run/metrics.jsonl").read_text() == log


def test_a_folder_of_the_users_is_left_alone(folder):
    words = ["train", folder / "base", folder / "chats.csv", "-o", folder / "base"]
    assert "is not from partita train" in partita(*words, status=2).stderr
    assert not (folder / "base/run").exists()


@pytest.mark.usefixtures("said")
def test_adapters_go_to_peft_and_come_back(folder, tmp_path):
    partita("export", folder / "tuned/run", "--format", "peft", "-o", tmp_path / "adapter")
    wanted, base = logits_of(load(folder / "tuned")), load(folder / "base")
    assert np.abs(logits_of(base) - wanted).max() > 0.1
    adapted = peft.PeftModel.from_pretrained(base, tmp_path / "adapter")
    np.testing.assert_allclose(logits_of(adapted), wanted, atol=1e-4)

    adapted.save_pretrained(tmp_path / "theirs")
    save_file({"input_ids": TOKENS}, tmp_path / "data.safetensors")
    flags = ["--batch=1", "--dim=seq=8", "--loss=causal-lm", "--lora"]
    program = compile_program(folder / "tuned/run/model/model.onnx", tmp_path, "dp=1", *flags)
    training = program.train(tmp_path / "data.safetensors", 1, "--weights", tmp_path / "theirs")
    assert training.metric("loss")[0] == pytest.approx(
        adapted(TOKENS, labels=TOKENS).loss.item(), 1e-5
    )


@pytest.mark.usefixtures("said")
def test_trackers_get_each_step_once(folder, tmp_path, monkeypatch):
    import mlflow

    run_folder = shutil.copytree(folder / "tuned/run", tmp_path / "run", symlinks=True)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "store").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for trackers in (["--to=mlflow", "--to=wandb"], ["--to=mlflow"]):
        partita("report", run_folder, *trackers)
    name = json.loads((run_folder / "mlflow.json").read_text())["id"]
    history = mlflow.MlflowClient().get_metric_history(name, "train/loss")
    assert [point.value for point in history] == Training(run_folder).metric("loss").tolist()
    (record,) = run_folder.glob("wandb/offline-run-*/*.wandb")
    assert b"train/loss" in record.read_bytes()


def test_gguf_holds_the_tensors_as_llama_cpp_takes_them(tmp_path):
    from tokenizers import ByteLevelBPETokenizer

    from partita.exporting.gguf_file import write_gguf

    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(["Lima Lima"], special_tokens=["</s>"], show_progress=False)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    sizes = {"n_layer": 1, "n_embd": 8, "n_head": 2, "vocab_size": 300}
    model = save_model(tmp_path, "AutoModelForCausalLM", "gpt2", **sizes)
    write_gguf(tmp_path, tmp_path / "model.gguf")
    file = gguf.GGUFReader(tmp_path / "model.gguf")
    tensors = {tensor.name: tensor.data for tensor in file.tensors}
    wanted = model.transformer.h[0].mlp.c_fc.weight.detach().T
    np.testing.assert_array_equal(tensors["blk.0.ffn_up.weight"], wanted)
    assert len(file.fields["tokenizer.ggml.tokens"].contents()) == 300


def test_a_bundle_runs_without_the_toolchain(make_job, tmp_path):
    job = make_job("classifier")
    flags = [*job.training_flags(), "--strategy", "dp=2", "--bundle"]
    partita("compile", job.model, *flags, "-o", tmp_path / "first")
    bundle = (tmp_path / "first").rename(tmp_path / "moved")
    command = [bundle / "run", "--data", job.data, "--out", tmp_path / "run", "--no-shuffle"]
    if subprocess.run(["unshare", "-rm", "true"], check=False).returncode != 0:
        pytest.skip("the toolchain cannot be hidden without a mount namespace")
    hiding = 'mount -t tmpfs none "$CONDA_PREFIX" && exec env -i PATH=/usr/bin:/bin "$@"'
    run("unshare", "-rm", "sh", "-c", hiding, "sh", *command)
    assert Training(tmp_path / "run").metric("loss")[0] == pytest.approx(
        job.expected().metric("loss")[0]
    )


def test_a_flag_that_it_decides_is_refused(capsys):
    assert main(["train", "model", "data", "--out", "run", "-o", "tuned"]) == 2
    assert "decides --out" in capsys.readouterr().err
