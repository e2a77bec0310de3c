"""What generation must give: the tokens of the whole model, run again for each of them."""

import numpy as np
import torch
from safetensors.numpy import save_file


def greedy(logits_of, prompt, count, length):
    """Tokens and their log-probabilities. No position sees the zeros to its right."""
    tokens, found = list(prompt), []
    while len(found) < count and len(tokens) < length:
        with torch.no_grad():
            row = torch.tensor([tokens + [0] * (length - len(tokens))])
            scores = logits_of(row)[0, len(tokens) - 1].log_softmax(-1)
        tokens.append(int(scores.argmax()))
        found.append((tokens[-1], float(scores.max())))
    return found + [(-1, 0)] * (count - len(found))


def assert_same_answers(outputs, expected):
    tokens, logprobs = np.array(expected).transpose(2, 0, 1)
    np.testing.assert_array_equal(outputs["tokens"], tokens)
    np.testing.assert_allclose(outputs["logprobs"], logprobs, atol=2e-4)


def save_prompts(path, prompts, name="input_ids", **others):
    """Pads every other row on the left."""
    width = max(map(len, prompts)) + 1

    def padded(rows):
        gaps = ((width - len(row), 0)[:: 1 - number % 2 * 2] for number, row in enumerate(rows))
        return np.array([np.pad(row, gap) for row, gap in zip(rows, gaps, strict=True)], np.int64)

    mask = padded([[1] * len(prompt) for prompt in prompts])
    save_file({name: padded(prompts), "attention_mask": mask, **others}, path)
    return path
