"""The planner keeps to pins and limits, explains itself, and never changes the result."""

import json
import re
from itertools import pairwise

import pytest
from commands import partita, partita_json
from onnx import TensorProto, helper, save
from reference import ADAMW
from workloads import BATCH

ONE_PASS = f"dp=1,micro-batch={BATCH}"


def write_perceptron(
    folder, widths, centres_batch=False, prefix="layer", batch="batch", activation="Tanh"
):
    """A model whose weights are in a file that does not exist, so that it can be large."""
    nodes, weights, value, offset = [], [], "x", 0
    for index, shape in enumerate(pairwise(widths)):
        name, length = f"{prefix}{index}.weight", 4 * shape[0] * shape[1]
        weight = TensorProto(name=name, dims=shape, data_type=TensorProto.FLOAT)
        weight.data_location = TensorProto.EXTERNAL
        for key, entry in {"location": "absent.bin", "offset": offset, "length": length}.items():
            weight.external_data.add(key=key, value=str(entry))
        weights.append(weight)
        nodes.append(helper.make_node("MatMul", [value, name], [f"m{index}"], f"{prefix}{index}"))
        nodes.append(helper.make_node(activation, [f"m{index}"], [f"t{index}"]))
        value, offset = f"t{index}", offset + length
        if centres_batch and index == 0:
            nodes.append(helper.make_node("ReduceMean", [value], ["mean"], axes=[0]))
            nodes.append(helper.make_node("Sub", [value, "mean"], [value := "centred"]))
    ports = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [batch, width])]
        for name, width in (("x", widths[0]), (nodes[-1].output[0], widths[-1]))
    ]
    graph = helper.make_graph(nodes, "perceptron", *ports, weights)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "m.onnx")
    return ["plan", folder / "m.onnx", "--loss", "mse"]


def as_pins(strategy):
    return ",".join(f"{key}={value}" for key, value in strategy.items())


def plan_flags(job):
    return ["plan", job.model, *job.training_flags()]


def test_a_model_without_blocks_is_planned_no_worse_than_by_hand(tmp_path):
    model = write_perceptron(tmp_path, [4096, 8192, 6144, 16384, 2048, 12288, 1024])
    job = [*model, "--batch", 4096, "--cluster", "4xA100-40GB"]
    found = partita_json(*job)
    assert found == partita_json(*job)
    assert found["fits"] and found["ranks"] == 4 and found["runners_up"]
    for pins in ("dp=4,zero=0", "dp=4,zero=1", "tp=4", "pp=4", as_pins(found["strategy"])):
        by_hand = partita_json(*job, "--strategy", pins)
        assert found["step_seconds"] <= 1.01 * by_hand["step_seconds"], pins


def test_a_runner_up_that_is_faster_says_why_it_lost(tmp_path):
    job = [*write_perceptron(tmp_path, [4096] * 25), "--batch", 32768, "--cluster", "2xH100-80GB"]
    found = partita_json(*job, "--memory", "6GiB")
    faster = [each for each in found["runners_up"] if each["step_seconds"] < found["step_seconds"]]
    assert {each["why"] for each in faster if each["fits"]} == {"offload must gain 2%"}


def test_a_layer_with_an_adapter_keeps_no_more_than_one_that_is_trained(tmp_path):
    def kept_by_a_layer(*flags):
        job = ["--batch", 65536, "--precision", "bf16", "--cluster", "1xH100-80GB", *flags]
        job += ["--strategy", "micro-batch=65536,recompute=none,offload=none"]
        fewer, more = (
            partita_json(*write_perceptron(tmp_path, [1024] * n, activation="Softplus"), *job)
            for n in (6, 7)
        )
        return more["memory"][0]["activations"] - fewer["memory"][0]["activations"]

    of_the_adapter = 65536 * 8 * 2
    assert kept_by_a_layer("--lora=*") <= kept_by_a_layer() + of_the_adapter


def test_a_slow_device_gets_fewer_layers(tmp_path):
    nodes = [
        {"count": 1, "device": device, "devices": 1, "network_gbit": 400}
        for device in ("T4-16GB", "A100-40GB")
    ]
    (tmp_path / "cluster.json").write_text(json.dumps({"nodes": nodes}))
    job = [*write_perceptron(tmp_path, [4096] * 25), "--batch", 8192, "--precision", "fp16"]
    found = partita_json(*job, "--cluster", tmp_path / "cluster.json", "--strategy", "pp=2")
    slow = (found["node_order"] or [0, 1]).index(0)
    weights = [rank["weights"] for rank in found["memory"]]
    assert 2 * weights[slow] < weights[1 - slow]


def test_recompute_gives_up_only_what_the_cap_needs(make_job):
    job = make_job("llama")
    kept, full = (
        partita_json(*plan_flags(job), "--strategy", f"{ONE_PASS},recompute={policy}")
        for policy in ("none", "full")
    )
    cap = (2 * kept["peak_bytes"] + full["peak_bytes"]) // 3
    found = partita_json(*plan_flags(job), "--strategy", ONE_PASS, "--memory", cap)
    assert found["peak_bytes"] <= cap and found["step_seconds"] < full["step_seconds"]
    assert found["strategy"]["recompute"] == "auto" and len(set(found["recompute_by_link"])) > 1
    job.check_training(ONE_PASS, ADAMW, "--memory", cap)


def test_an_edited_plan_is_followed(make_job, tmp_path):
    job, file = make_job("llama"), tmp_path / "plan.json"
    partita(*plan_flags(job), "--strategy", "dp=2,zero=3,micro-batch=2,recompute=auto", "-o", file)
    saved = json.loads(file.read_text())
    policies = [("none", "full")[link % 2] for link in range(saved["stage_ends"][-1])]
    file.write_text(json.dumps(saved | {"recompute_by_link": policies}))
    assert partita_json(*plan_flags(job), "--plan", file)["recompute_by_link"] == policies
    verify = ["verify", job.model, *job.training_flags(), "--data", job.data]
    assert partita_json(*verify, "--plan", file)["agrees"]


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"version": 2}, "version"),
        ({"for": {}}, "another model or job"),
        ({"stage_end": [1]}, "unknown field 'stage_end'"),
        ({"stage_ends": [1]}, "one entry for each"),
        ({"stage_ends": [9, 1]}, "the 2 pipeline ranks; a plan gives those in 'stage_ends'"),
        ({"bucket_bytes": -1}, "'bucket_bytes' is negative"),
        ({"recompute_by_link": ["some"]}, "'some'"),
        ({"recompute_by_link": ["full"]}, '"auto"'),
        ({"node_order": [3]}, "node_order"),
        ({"tensor_axes": [2]}, "tensor_axes"),
        ({"shard": ["*=0"]}, "tp is 1"),
    ],
)
def test_a_wrong_plan_is_refused(edit, words, tmp_path):
    job = [*write_perceptron(tmp_path, [8, 16, 24, 8]), "--batch", 4, "--cluster", "2xT4-16GB"]
    file = tmp_path / "plan.json"
    partita(*job, "--strategy", "pp=2", "-o", file)
    file.write_text(json.dumps(json.loads(file.read_text()) | edit))
    assert words in partita(*job, "--plan", file, status=2).stderr


def test_the_latency_of_many_small_weights_counts_against_zero(make_job):
    gpt2 = make_job("gpt2")
    job = ["plan", gpt2.model, *gpt2.training_flags(), "--memory", "1GiB", "--json"]

    def seconds(strategy):
        return json.loads(partita(*job, "--strategy", strategy).stdout)["step_seconds"]

    assert seconds("dp=2") <= min(seconds(f"dp=2,zero={level}") for level in range(4))


def test_a_model_that_mixes_samples_quietly_gets_one_micro_batch(tmp_path):
    job = [*write_perceptron(tmp_path, [256] * 9, centres_batch=True), "--batch", 4096]
    result = partita(*job, "--strategy", "pp=2", "--json")
    assert json.loads(result.stdout)["strategy"]["micro-batch"] == 4096
    assert "mixes samples" not in result.stderr
    assert "mixes samples" in partita(*job, "--strategy", "pp=2,micro-batch=8", status=2).stderr


def test_what_does_not_fit_says_by_how_much_and_what_would(tmp_path):
    job = [*write_perceptron(tmp_path, [16384] * 9), "--batch", 64]
    job += ["--memory", "4GiB"]
    message = partita(*job, "--cluster", "1xT4-16GB", status=3).stderr
    assert re.search(r"[\d.]+ GiB too much", message)
    ranks, pins = re.search(r"(\d+) such ranks would do: (\S+)", message).groups()
    assert partita_json(*job, "--cluster", f"{ranks}xT4-16GB", "--strategy", pins)["fits"]
    pinned = partita(*job, "--cluster", "4xT4-16GB", "--strategy", "dp=4,zero=0", status=3)
    assert "another strategy fits" in pinned.stderr


def read_page(path):
    return json.loads(re.search(r'id="data">(.*?)</script>', path.read_text()).group(1))


@pytest.mark.parametrize(
    ("pin", "first", "second"),
    [("0.weight=1", [1], [0]), ("1.weight=1", None, [1]), ("0.weight=replicated", [], None)],
)
def test_a_pinned_weight_leads_the_others(pin, first, second, tmp_path):
    job = [*write_perceptron(tmp_path, [64, 256, 32]), "--batch", 512, "--strategy", "tp=2"]
    partita(*job, "--shard", f"layer{pin}", "--html", tmp_path / "plan.html")
    weights = read_page(tmp_path / "plan.html")["block"]["weights"]
    split = {w["name"]: [i for i, size in enumerate(w["copy"]) if "tp" in size] for w in weights}
    assert first in (None, split["layer0.weight"]) and second in (None, split["layer1.weight"])


def test_unusual_pins_train_as_pytorch_does(make_job):
    pins = ["--shard", "*embed_tokens*=1", "--shard", "*layernorm*=replicated"]
    make_job("llama").check_training("tp=2", ADAMW, *pins)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--shard", "layer0.weight"], "GLOB=DIMENSION"),
        (["--shard", "nothing=0"], "matches no weight"),
        (["--shard", "*=2"], "[8, 16]"),
        (["--shard", "*=0", "--shard", "layer0*=1"], "contradicts"),
        (["--shard", "*=0", "--strategy", "dp=2"], "tp=1"),
        (["--strategy", f"dp={2**24},tp={2**24},pp={2**24}"], "must multiply to at most"),
    ],
)
def test_a_wrong_pin_is_refused(flags, words, tmp_path):
    job = [*write_perceptron(tmp_path, [8, 16, 8]), "--batch", 4, "--ranks", 2]
    assert words in partita(*job, *flags, status=2).stderr


@pytest.mark.parametrize(
    ("exported", "batch", "pins", "advice"),
    [
        ("batch", 8, "dp=3,micro-batch=2", ["--batch 6 or 12"]),
        ("batch", 8, f"dp=4096,micro-batch={2**24}", [f"--batch {2**36}"]),
        (2, 12, "dp=2,micro-batch=4", ["--batch 8 or 16"]),
        (2, 8, "micro-batch=1", ["--batch 2", "a multiple of 2"]),
        (2, 12, "micro-batch=3", ["a multiple of 2"]),
    ],
)
def test_a_batch_that_does_not_split_says_what_would(exported, batch, pins, advice, tmp_path):
    model = write_perceptron(tmp_path, [8, 16, 8], batch=exported)
    result = partita(*model, "--batch", batch, "--strategy", pins, status=2)
    _, error = result.stderr.split(f"error: --batch {batch} cannot be split")
    notes = error.splitlines()[1:]
    assert all(note.endswith(words) for note, words in zip(notes, advice, strict=True))


def test_the_page_holds_names_as_data(tmp_path):
    name, page = "</script><img src=x><!--", tmp_path / "plan.html"
    job = [*write_perceptron(tmp_path, [8, 16, 24, 8], prefix=name), "--batch", 8]
    found = partita_json(*job, "--strategy", "pp=2,micro-batch=2,schedule=1f1b", "--html", page)
    data = read_page(page)
    assert "<img" not in page.read_text() and data["block"]["weights"][0]["name"].startswith(name)
    assert data["step_seconds"] == found["step_seconds"]
    for rank in data["timeline"]:
        names = [rank["functions"][run[0]]["name"] for run in rank["runs"]]
        assert sum(name.endswith(".forward") for name in names) == 4
