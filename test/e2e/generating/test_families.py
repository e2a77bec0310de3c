"""The cache is derived from the graph, whatever the architecture and whoever exported it."""

import numpy as np
import pytest
import torch
import zoo
from answers import assert_same_answers, greedy, save_prompts
from commands import EMULATED, partita
from safetensors.numpy import save_file
from workloads import POSITIONS

pytestmark = pytest.mark.thorough

NEW, START = 4, 2
GENERATORS = [
    name
    for name, (head, _) in zoo.TRANSFORMERS.items()
    if head in ("CausalLM", "Seq2SeqLM", "SpeechSeq2Seq")
]
IN_CI = {
    ("mistral", "torchscript"): ("dp=1", []),
    ("mixtral", "dynamo"): ("dp=2,ep=2", []),
    ("t5", "import"): ("tp=2,pp=2,micro-batch=2", EMULATED),
    ("whisper", "torchscript"): ("dp=2", []),
}


def cases():
    for name in GENERATORS:
        for exporter in zoo.EXPORTERS:
            marks = [] if (name, exporter) in IN_CI else [pytest.mark.slow]
            yield pytest.param(name, exporter, marks=marks)


def logits_from(module, name, context):
    """Gives a mask of ones to a module that was exported with one."""

    def logits_of(row):
        inputs = {each: torch.ones_like(row) for each in module.names} | context | {name: row}
        return module(*(inputs[each] for each in module.names))

    return logits_of


@pytest.mark.parametrize(("name", "exporter"), list(cases()))
def test_an_architecture_generates(name, exporter, tmp_path):
    job, data = zoo.make_job(name, exporter, tmp_path), tmp_path / "prompts.safetensors"
    module, inputs = job.workload.module, job.workload.inputs
    strategy, flags = IN_CI.get((name, exporter), ("tp=2", []))
    program = job.compile(strategy, "--generate", *job.size_flags(4), *flags)
    lengths, extra = (1, 7, 3, 8, 2, 5), []
    if "input_features" in inputs:
        prompts, sounds = inputs["decoder_input_ids"][:6, :3].clone(), inputs["input_features"][:6]
        save_file({"decoder_input_ids": prompts.numpy(), "input_features": sounds.numpy()}, data)
        contexts, prompts = [{"input_features": each[None]} for each in sounds], prompts.tolist()
    else:
        prompts = [
            row[:count].tolist() for row, count in zip(inputs["input_ids"], lengths, strict=False)
        ]
        save_prompts(data, prompts)
        contexts = [{}] * len(prompts)
    if "decoder_input_ids" in inputs and "input_ids" in inputs:
        texts = [torch.tensor([prompt]) for prompt in prompts]
        contexts = [{"input_ids": text, "attention_mask": torch.ones_like(text)} for text in texts]
        prompts = [[START]] * len(texts)
        extra = [] if exporter == "import" else ["--start-token", START]
    generated, length = (
        ("decoder_input_ids", zoo.ANSWER_POSITIONS) if contexts[0] else ("input_ids", POSITIONS)
    )
    expected = [
        greedy(logits_from(module, generated, context), prompt, NEW, length)
        for prompt, context in zip(prompts, contexts, strict=True)
    ]
    found = program.infer(data, "--max-new-tokens", NEW, "--stop-token", "none", *extra)
    assert_same_answers(found, expected)
    assert len(np.unique(found["logprobs"])) > NEW


def test_an_encoder_is_refused_with_the_node_that_looks_ahead(tmp_path):
    job = zoo.make_job("roberta", "torchscript", tmp_path)
    said = partita("plan", job.model, "--generate", *job.size_flags(), status=2).stderr
    assert "not causal: the attention at node '/model/roberta/encoder/layer." in said
