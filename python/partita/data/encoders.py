"""For each task but a causal model's: from a record to the arrays of the model and its loss."""

import io
import math
from pathlib import Path
from typing import Any

import numpy as np

from partita.data.array_file import Sample
from partita.data.classes import Classes
from partita.data.labelling import IGNORED
from partita.data.preprocessors import Preprocessors
from partita.data.records import Completion, LabelledImage, LabelledText, Match, Question, Speech
from partita.errors import InputError, summarize

Shapes = dict[str, tuple[int, ...]]


def integers(values: Any) -> np.ndarray:
    return np.array(values, np.int32)


def opened(source: Path | bytes) -> Path | io.BytesIO:
    return io.BytesIO(source) if isinstance(source, bytes) else source


class Encoder:
    task: str
    kind: type

    def __init__(self, model: Preprocessors, longest: int, classes: Classes | None) -> None:
        self.model, self.longest, self.classes = model, longest, classes
        self.padding = {"labels": IGNORED}
        self.metadata: dict[str, str] = {}
        self.cut_tokens = 0

    def encode(self, record: Any) -> Sample | None:
        """None if nothing is left to learn."""
        raise NotImplementedError

    def final_shapes(self, longest: Shapes) -> Shapes:
        return longest

    def label_of(self, label: str) -> np.ndarray:
        assert self.classes is not None
        return np.array(
            self.classes.target_of(label), np.int32 if self.classes.names else np.float32
        )


class TextEncoder(Encoder):
    def tokenize(
        self, *texts: str, side: str = "", **settings: Any
    ) -> tuple[dict[str, np.ndarray], Any]:
        """The model's inputs, and all that the tokenizer gives."""
        tokenizer = self.model.pretrained_tokenizer
        self.padding[side + "input_ids"] = self.model.tokenizer.padding
        self.metadata["tokenizer"] = self.model.tokenizer.fingerprint
        has_types = len(texts) > 1 and (self.model.setting("type_vocab_size") or 0) > 1
        settings = {"truncation": True, "return_token_type_ids": has_types} | settings
        found = tokenizer(*texts, max_length=self.longest, **settings)
        if len(found["input_ids"]) == self.longest:
            self.cut_tokens += len(tokenizer(*texts, verbose=False)["input_ids"]) - self.longest
        names = ["input_ids", "attention_mask", *["token_type_ids"] * has_types]
        return {side + name: integers(found[name]) for name in names}, found


class TextClassification(TextEncoder):
    task, kind = "text-classification", LabelledText

    def encode(self, record: LabelledText) -> Sample:
        return self.tokenize(*record.texts)[0] | {"labels": self.label_of(record.label)}


class Translation(TextEncoder):
    task, kind = "seq2seq-lm", Completion

    def encode(self, record: Completion) -> Sample:
        target = self.model.pretrained_tokenizer(text_target=record.completion, verbose=False)
        labels = target["input_ids"][: self.longest]
        self.cut_tokens += len(target["input_ids"]) - len(labels)
        start = self.model.setting("decoder_start_token_id")
        self.padding["decoder_input_ids"] = padding = self.model.tokenizer.padding
        given = [padding if start is None else start, *labels[:-1]]
        return self.tokenize(record.prompt)[0] | {
            "decoder_input_ids": integers(given),
            "labels": integers(labels),
        }


class QuestionAnswering(TextEncoder):
    """The labels are the answer's first and last token, or the row's first if it has none."""

    task, kind = "question-answering", Question

    def encode(self, record: Question) -> Sample | None:
        inputs, found = self.tokenize(record.question, record.context, return_offsets_mapping=True)
        if record.answer is None:
            return inputs | {"labels": integers([0, 0])}
        start, end = record.answer
        parts = zip(found.sequence_ids(), found["offset_mapping"], strict=True)
        context = {at: span for at, (part, span) in enumerate(parts) if part == 1}
        tokens = [at for at, (first, last) in context.items() if first < end and last > start]
        if not tokens or record.context[context[tokens[-1]][1] : end].strip():
            return None
        return inputs | {"labels": integers([tokens[0], tokens[-1]])}


class Embedding(TextEncoder):
    task, kind = "embedding", Match

    def encode(self, record: Match) -> Sample:
        anchor = self.tokenize(record.anchor, side="anchor_")[0]
        return anchor | self.tokenize(record.positive, side="positive_")[0]


class ImageClassification(Encoder):
    task, kind = "image-classification", LabelledImage

    def __init__(self, model: Preprocessors, longest: int, classes: Classes | None) -> None:
        super().__init__(model, longest, classes)
        self.processor = model.load("AutoImageProcessor")

    def encode(self, record: LabelledImage) -> Sample:
        from PIL import Image, ImageOps

        try:
            with Image.open(opened(record.image)) as stored:
                image = ImageOps.exif_transpose(stored).convert("RGB")
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(
                f"{record.where}: the image cannot be read: {summarize(error)}"
            ) from error
        pixels = self.processor(image, return_tensors="pt")["pixel_values"][0].numpy()
        return {"pixel_values": pixels.astype(np.float16), "labels": self.label_of(record.label)}


class Transcription(Encoder):
    """Sound cannot be cut without its transcript, so a recording of too many frames is dropped."""

    task, kind = "ctc", Speech

    def __init__(self, model: Preprocessors, longest: int, classes: Classes | None) -> None:
        super().__init__(model, longest, classes)
        if model.setting("conv_stride") is None:
            raise InputError(f"{model.name} does not take raw sound, as wav2vec 2.0 does")
        self.extractor = model.load("AutoFeatureExtractor")
        letters = "".join(
            token for token in model.pretrained_tokenizer.get_vocab() if len(token) == 1
        )
        self.spell = str.upper if letters.isupper() else str.lower if letters.islower() else str

    def frames_of(self, samples: int) -> int:
        config = self.model.config
        for size, stride in zip(config.conv_kernel, config.conv_stride, strict=True):
            samples = (samples - size) // stride + 1
        return samples

    def encode(self, record: Speech) -> Sample | None:
        import soundfile
        from scipy.signal import resample_poly

        try:
            channels, rate = soundfile.read(opened(record.audio), dtype="float32", always_2d=True)
        except soundfile.SoundFileError as error:
            raise InputError(
                f"{record.where}: the sound cannot be read: {summarize(error)}"
            ) from error
        tokenizer, wanted = self.model.pretrained_tokenizer, self.extractor.sampling_rate
        common = math.gcd(rate, wanted)
        sound = resample_poly(channels.mean(1), wanted // common, rate // common)
        tokens = tokenizer(self.spell(record.transcript.strip()))["input_ids"]
        # Punctuation that the model cannot write is not spoken either.
        labels = [token for token in tokens if token != tokenizer.unk_token_id]
        self.cut_tokens += len(tokens) - len(labels)
        if not 0 < len(labels) <= self.frames_of(len(sound)) <= self.longest:
            return None
        values = self.extractor(sound, sampling_rate=wanted)["input_values"][0]
        return {"input_values": np.asarray(values, np.float32), "labels": integers(labels)}

    def final_shapes(self, longest: Shapes) -> Shapes:
        return longest | {"labels": (self.frames_of(longest["input_values"][0]),)}


ENCODERS: dict[type, type[Encoder]] = {
    each.kind: each
    for each in (
        TextClassification,
        Translation,
        QuestionAnswering,
        Embedding,
        ImageClassification,
        Transcription,
    )
}
