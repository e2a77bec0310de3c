"""What can be asked of an import. This needs no library, so that `--help` is quick."""

from dataclasses import dataclass

from partita.errors import InputError


@dataclass(frozen=True)
class Task:
    name: str
    # The class of transformers that gives a model this head.
    auto_class: str
    inputs: tuple[str, ...]
    loss: str = "cross-entropy"
    output: str = "logits"

    @property
    def classifies(self) -> bool:
        return self.name.endswith("classification")


TEXT = ("input_ids", "attention_mask")
# A class that serves several tasks, as BART's does, is taken for the first.
TASKS = {
    task.name: task
    for task in (
        Task("seq2seq-lm", "AutoModelForSeq2SeqLM", (*TEXT, "decoder_input_ids")),
        Task(
            "speech-seq2seq", "AutoModelForSpeechSeq2Seq", ("input_features", "decoder_input_ids")
        ),
        # Padding on the right needs no mask, as no earlier token sees it.
        Task("causal-lm", "AutoModelForCausalLM", ("input_ids",), loss="causal-lm"),
        Task("masked-lm", "AutoModelForMaskedLM", TEXT),
        Task("text-classification", "AutoModelForSequenceClassification", TEXT),
        Task("token-classification", "AutoModelForTokenClassification", TEXT),
        Task("image-classification", "AutoModelForImageClassification", ("pixel_values",)),
        Task("question-answering", "AutoModelForQuestionAnswering", TEXT),
        Task("ctc", "AutoModelForCTC", ("input_values",), loss="ctc"),
        # A backbone takes what its model does.
        Task("feature-extraction", "AutoModel", TEXT, loss="mse", output="features"),
        Task("embedding", "AutoModel", TEXT, loss="contrastive", output="embeddings"),
    )
}


@dataclass(frozen=True)
class Request:
    """The flags of `partita import`."""

    source: str
    task: str | None = None
    revision: str | None = None
    weights: bool = True
    dropout: bool = True
    labels: int | None = None
    image_size: int | None = None
    packed: bool = False
    token_types: bool = False
    float32: bool = False
    # The names of a classifier's `labels`.
    classes: tuple[str, ...] = ()

    def inputs_for(self, task: Task) -> list[str]:
        """Refuses a flag that would have no effect on this task."""
        for flag, given, applies in (
            ("--labels", self.labels, task.classifies),
            ("--image-size", self.image_size, "pixel_values" in task.inputs),
            ("--packed", self.packed, task.name == "causal-lm"),
            ("--token-types", self.token_types, task.inputs == TEXT),
        ):
            if given and not applies:
                raise InputError(
                    f"{flag} does not apply to the task {task.name}",
                    "leave it out, or choose another --task",
                )
        extras = {"position_ids": self.packed, "token_type_ids": self.token_types}
        return [*task.inputs, *(name for name, wanted in extras.items() if wanted)]
