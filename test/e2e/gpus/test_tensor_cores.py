"""Half-precision jobs get tensor cores, and train on the emulator as they do on the CPU."""

import re

import pytest
import zoo
from commands import EMULATED, needs_cuda, partita, partita_json, run
from reference import SGD, assert_same_training
from workloads import BATCH

pytestmark = pytest.mark.thorough

BF16 = ["--precision", "bf16"]
# Both targets round to bf16 in the same places but a few, such as before an epilogue.
BETWEEN_TARGETS = 0.005
WIDE = {"hidden_size": 64, "intermediate_size": 64, "vocab_size": 72}
OWN, CUDNN = "own mma kernel", "cuDNN"
# A kind of model, its head and sizes, a strategy, and what must compute what.
JOBS = {
    "dropout and an odd vocabulary": (
        (
            "gpt2",
            "CausalLM",
            {"n_embd": 64, "n_head": 4, "n_layer": 2, "vocab_size": zoo.VOCABULARY},
        ),
        "dp=1",
        {("attention", OWN)},
    ),
    "padding and dropout": (("bert", "MaskedLM", zoo.TEXT | WIDE), "dp=2", {("attention", OWN)}),
    "a window over split positions": (
        ("mistral", "CausalLM", zoo.GROUPED | WIDE | {"sliding_window": 5}),
        "cp=2",
        {("attention", CUDNN)},
    ),
    "a soft cap": (
        ("gemma2", "CausalLM", zoo.GROUPED | WIDE | {"attn_logit_softcapping": 2.0}),
        "dp=1",
        {("attention", OWN)},
    ),
    "experts": (
        ("mixtral", "CausalLM", zoo.GROUPED | WIDE | {"num_local_experts": 4}),
        "dp=1",
        {("attention", CUDNN), ("grouped matmul", OWN)},
    ),
    "a trained bias": (
        (
            "t5",
            "Seq2SeqLM",
            {"vocab_size": zoo.VOCABULARY, "d_model": 64, "d_kv": 8, "d_ff": 64}
            | {"num_layers": 2, "num_heads": 4, "decoder_start_token_id": 2},
        ),
        "dp=1",
        {("attention", OWN)},
    ),
}


def import_job(kind, head, sizes, folder):
    """As `partita import` writes it, with its dropout."""
    import torch
    from safetensors.torch import save_file

    from partita.huggingface.importing import import_model
    from partita.huggingface.tasks import Request

    torch.manual_seed(0)
    workload = zoo.from_transformers(kind, head, **sizes)
    job = zoo.ZooJob(workload, folder, folder)
    workload.module.model.save_pretrained(folder / "saved")
    import_model(Request(str(folder / "saved")), job.model)
    labels = {} if workload.labels is None else {"labels": workload.labels}
    save_file(workload.inputs | labels, job.data)
    return job


@needs_cuda
@pytest.mark.parametrize("name", JOBS)
def test_a_job_trains_on_tensor_cores_as_on_the_cpu(name, tmp_path):
    model, strategy, expected = JOBS[name]
    job = import_job(*model, tmp_path)
    strategy += f",micro-batch={BATCH // 2},attention=fused"
    flags = [*job.training_flags(SGD), *BF16, "--strategy", strategy, *EMULATED]
    plan = partita_json("plan", job.model, *flags)
    assert plan["tensor_core_share"] > 0.98
    assert {(op["kind"], op["implementation"]) for op in plan["implementations"]} == expected | {
        ("matmul", "cuBLASLt")
    }
    on_cpu = job.train(strategy, SGD, *BF16)
    assert_same_training(job.train(strategy, SGD, *BF16, *EMULATED), on_cpu, BETWEEN_TARGETS)


def test_biases_and_gelu_with_its_gradient_are_epilogues(make_job, tmp_path):
    job = make_job("gpt2")
    flags = [*job.training_flags(), *BF16, "--cluster", "1xH100-80GB", "--strategy=recompute=none"]
    partita("compile", job.model, *flags, "--emit=mlir", "-o", tmp_path)
    products = re.findall(r"exec\.gemm .*", next(tmp_path.glob("*schedule.mlir")).read_text())
    counts = [
        sum(word in line for line in products) for word in ("bias(", " gelu ", "gelu_gradient")
    ]
    assert counts == [4, 1, 1]


def test_a_program_planned_for_gpus_runs_on_the_cpu(make_job):
    job, gpus = make_job("gpt2"), ["--cluster", "1xH100-80GB", "--target", "cpu"]
    job.check_training("dp=1", SGD, *gpus)
    assert_same_training(job.train("dp=1", SGD, *BF16, *gpus), job.expected(SGD), tolerance=0.01)


def test_a_plan_leaves_room_for_each_communicator(make_job):
    job = make_job("llama")

    def limit(strategy):
        flags = [*job.training_flags(), "--cluster", "4xH100-80GB", "--strategy", strategy]
        return partita_json("plan", job.model, *flags)["memory"][0]["limit"] / 2**20

    alone = limit("dp=1,tp=1,pp=1,cp=1")
    assert alone == pytest.approx(81_559 - 2048, abs=1)
    assert alone - limit("dp=4") == pytest.approx(0.65 * 1024, abs=1)
    assert alone - limit("dp=2,tp=2") >= 2 * 0.65 * 1024 - 1


@needs_cuda
def test_a_program_has_code_for_the_gpu_that_it_was_planned_for(make_job, tmp_path):
    job = make_job("regressor")

    def architectures(gpu):
        program = job.compile_training("dp=1", SGD, "--cluster", f"1x{gpu}").path
        listing = run("cuobjdump", "--list-elf", program).stdout
        return re.findall(r"\.sm_(\d+)\.", listing)

    # The runtime's objects have all three in any case.
    assert architectures("T4-16GB").count("75") == architectures("H100-80GB").count("75") + 1
    flags = [*job.training_flags(), "--cluster", "1xV100-16GB", "-o", tmp_path / "volta"]
    if "release 13" in run("nvcc", "--version").stdout:
        assert "--emit source" in partita("compile", job.model, *flags, status=2).stderr
    partita("compile", job.model, *flags, "--emit=source")
    assert "ARCHITECTURES 70 80 90" in (tmp_path / "volta/CMakeLists.txt").read_text()


@pytest.mark.parametrize(
    ("gpu", "precision", "reason"),
    [
        ("H100-80GB", "fp32", "it is not in bf16 or fp16"),
        ("T4-16GB", "bf16", "this GPU's tensor cores lack its type"),
        ("T4-16GB", "fp16", "its fused kernel needs compute capability 8.0"),
    ],
)
def test_a_plan_says_what_keeps_an_op_off_the_tensor_cores(make_job, gpu, precision, reason):
    job = make_job("llama")
    flags = [*job.training_flags(), "--precision", precision, "--cluster", f"1x{gpu}"]
    flags += ["--strategy", "attention=fused"]
    share = partita_json("plan", job.model, *flags)["tensor_core_share"]
    assert 0 < share < 1 if precision == "fp16" else share == 0
    assert f"no tensor cores: {reason}" in partita("plan", job.model, *flags).stdout
