"""Documents become a token file, and all other records rows of arrays with labels."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

from partita.data.array_file import ArrayFile
from partita.data.classes import Classes
from partita.data.encoders import ENCODERS, Encoder
from partita.data.labelling import IGNORED, Labelled, label
from partita.data.preprocessors import Preprocessors
from partita.data.records import (
    SIDES,
    Classified,
    Completion,
    Conversation,
    Document,
    Incomplete,
    LabelledImage,
    Preference,
    Record,
    Speech,
    TextFile,
)
from partita.data.sample_file import SampleFile
from partita.data.sources import Sources
from partita.data.token_file import TokenFile
from partita.data.tokenizing import LONGEST_ROW, Tokenizer, encode_stream
from partita.errors import InputError
from partita.files import check_output, staging

HELD_OUT_SUFFIX = "-held-out"
DOCUMENTS_AT_ONCE = 256


@dataclass(frozen=True)
class Settings:
    """The flags of `partita data` that concern its output."""

    held_out: float = 0
    seq: int | None = None
    pack: bool = False
    use_template: bool = True
    # Unlike `seq`, this cuts records and pads none. The model's own limit then holds too.
    longest: int | None = None


@dataclass
class Prepared:
    """`files` gives, for each file that was written, its counts by name."""

    files: dict[str, dict[str, int]] = field(default_factory=dict)
    truncated_records: int = 0
    truncated_tokens: int = 0
    dropped_records: int = 0
    # What the model is to be imported with.
    task: str = "causal-lm"
    classes: list[str] = field(default_factory=list)


def mixed(where: str) -> InputError:
    return InputError(
        f"{where}: plain text and conversations cannot go into one file, nor can other mixed kinds",
        "prepare them apart",
    )


def splits(fraction: float) -> Iterator[int]:
    """For each record in turn, 1 if it is held out. Those are evenly spaced."""
    count = 0
    while True:
        yield round((count + 1) * fraction) - round(count * fraction)
        count += 1


def add_text(text: TextFile, tokenizer: Tokenizer, files: list[TokenFile], held_out: float) -> None:
    start = files[0].token_count
    for tokens in chain([tokenizer.opening], encode_stream(tokenizer, text.parts)):
        files[0].append(tokens)
    files[0].append(tokenizer.closing)
    if held_out:
        files[0].move_tail(round((files[0].token_count - start) * held_out), files[1])
    files[0].end_document()


def write_documents(
    tokenizer: Tokenizer, items: Iterator[Record], files: list[TokenFile], settings: Settings
) -> Prepared:
    prepared, split = Prepared(), splits(settings.held_out)
    for _, run in groupby(items, type):
        while batch := list(islice(run, DOCUMENTS_AT_ONCE)):
            texts = []
            for item in batch:
                if isinstance(item, TextFile):
                    add_text(item, tokenizer, files, settings.held_out)
                elif not isinstance(item, Document | Incomplete):
                    raise mixed(item.where)
                elif isinstance(item, Document) and item.text.strip():
                    texts.append(item.text)
                else:
                    prepared.dropped_records += 1
            for tokens in tokenizer.encode(texts) if texts else ():
                file = files[next(split)]
                file.append([*tokenizer.opening, *tokens, *tokenizer.closing])
                file.end_document()
    for file in files:
        file.write_index()
        file.record_tokenizer(tokenizer.fingerprint)
        prepared.files[file.path.name] = {"documents": len(file.ends), "tokens": file.token_count}
    return prepared


def write_samples(
    tokenizer: Tokenizer,
    longest: int,
    items: Iterator[Record],
    files: list[SampleFile],
    settings: Settings,
) -> Prepared:
    prepared, split = Prepared(), splits(settings.held_out)
    for item in items:
        if isinstance(item, Incomplete):
            prepared.dropped_records += 1
            continue
        if not isinstance(item, Conversation):
            raise mixed(item.where)
        sides = (item.chosen, item.rejected) if isinstance(item, Preference) else (item,)
        if len(sides) != len(files[0].sides):
            raise InputError(
                f"{item.where}: preferences and other records cannot go into one file",
                "prepare them apart",
            )
        wholes = [label(tokenizer, side, settings.use_template) for side in sides]
        kept = [Labelled(each.tokens[:longest], each.labels[:longest]) for each in wholes]
        lost = sum(len(each.tokens) for each in wholes) - sum(len(each.tokens) for each in kept)
        prepared.truncated_records += lost > 0
        prepared.truncated_tokens += lost
        if any(all(value == IGNORED for value in each.labels[1:]) for each in kept):
            prepared.dropped_records += 1
            continue
        file = files[next(split)]
        for each in kept:
            file.append(each)
    width = settings.seq or max(max(file.lengths, default=0) for file in files)
    for file in files:
        prepared.files[file.path.name] = {
            "records": len(file.lengths) // len(file.sides),
            "tokens": sum(file.lengths),
            "labels": file.label_count,
            "rows": file.write(width, tokenizer, settings.pack),
            "seq": width,
        }
    return prepared


def write_arrays(
    encoder: Encoder, items: Iterator[Record], files: list[ArrayFile], settings: Settings
) -> Prepared:
    prepared, split = Prepared(task=encoder.task), splits(settings.held_out)
    prepared.classes = encoder.classes.names if encoder.classes else []
    for item in items:
        if not isinstance(item, encoder.kind | Incomplete):
            raise mixed(item.where)
        sample = None if isinstance(item, Incomplete) else encoder.encode(item)
        prepared.truncated_records += encoder.cut_tokens > prepared.truncated_tokens
        prepared.truncated_tokens = encoder.cut_tokens
        if sample is None:
            prepared.dropped_records += 1
            continue
        file = files[next(split)]
        if file.shapes and sample.keys() != file.shapes.keys():
            raise mixed(item.where)
        file.append(sample)
    prepared.files = {file.path.name: {"records": file.count} for file in files}
    if all(file.count for file in files):
        longest = {name: max(file.shapes[name] for file in files) for name in files[0].shapes}
        for file in files:
            file.write(encoder.final_shapes(longest), encoder.padding, **encoder.metadata)
    return prepared


def check_filled(prepared: Prepared, settings: Settings) -> None:
    empty = [
        name
        for name, counts in prepared.files.items()
        if not counts.get("tokens", counts.get("records"))
    ]
    if len(empty) == len(prepared.files):
        limit = f"--seq {settings.seq}" if settings.seq else "the longest row"
        raise InputError(
            "no record has anything to learn",
            f"{limit} ends before every answer" if prepared.truncated_records else "",
        )
    if empty:
        raise InputError(f"--held-out {settings.held_out:g} would leave {empty[0]} empty")


def check_outputs(prefix: Path, names: list[str], is_text: bool, inputs: list[Path]) -> None:
    for name in names:
        for suffix in TokenFile.SUFFIXES if is_text else (".safetensors",):
            check_output(prefix.with_name(name + suffix), inputs)
    written = [name + (".bin" if is_text else ".safetensors") for name in names]
    for suffix in (".bin", ".safetensors"):
        earlier = prefix.with_name(prefix.name + HELD_OUT_SUFFIX + suffix)
        if earlier.name not in written and earlier.exists():
            raise InputError(
                f"{earlier} is from before, and the new training data may contain it",
                "remove it, write it again with --held-out, or choose another name with -o",
            )


def make_encoder(
    first: Record, sources: Sources, model: Preprocessors, settings: Settings
) -> Encoder:
    if settings.pack or not settings.use_template:
        raise InputError(
            f"{first.where}: --pack and --no-template are for a causal model's records"
        )
    classes = None
    if isinstance(first, Classified):
        labels = (each.label for each in sources if isinstance(each, Classified))
        saved = "".join(model.setting("architectures") or ())
        classes = Classes(labels, model.config.id2label if "Classification" in saved else {})
    longest = settings.seq or settings.longest or LONGEST_ROW
    if not isinstance(first, LabelledImage | Speech):
        longest = model.longest_row(longest)
    return ENCODERS[type(first)](model, longest, classes)


def choose_writer(
    first: Record, sources: Sources, model: Preprocessors, settings: Settings
) -> tuple[Callable[[Path], Any], Callable[..., Prepared]]:
    """What opens an output, given its path without a suffix, and what fills the outputs."""

    def named(prefix: Path) -> Path:
        return prefix.with_name(f"{prefix.name}.safetensors")

    if isinstance(first, Document | TextFile):
        if settings.seq or settings.pack or not settings.use_template:
            raise InputError(
                f"{first.where} is plain text, "
                "to which --seq, --pack and --no-template do not apply",
                "an executable cuts a token file into samples of the length it was compiled for",
            )
        size = model.tokenizer.vocabulary_size
        return partial(TokenFile, vocabulary_size=size), partial(write_documents, model.tokenizer)
    if not isinstance(first, Conversation) or (
        isinstance(first, Completion) and model.setting("is_encoder_decoder")
    ):
        encoder = make_encoder(first, sources, model, settings)
        return lambda prefix: ArrayFile(named(prefix)), partial(write_arrays, encoder)
    if settings.pack and isinstance(first, Preference):
        raise InputError("--pack does not apply to preferences, each of which needs its own rows")
    sides = [f"{side}_" for side in SIDES] if isinstance(first, Preference) else [""]
    longest = model.longest_row(settings.longest) if settings.longest else LONGEST_ROW
    write = partial(write_samples, model.tokenizer, settings.seq or longest)
    return lambda prefix: SampleFile(named(prefix), sides), write


def prepare(sources: Sources, model: Preprocessors, prefix: Path, settings: Settings) -> Prepared:
    """Writes a token file or `prefix`.safetensors, and the like for what is held out."""
    items: Iterator[Record] = iter(sources)
    start = []
    for first in items:
        start.append(first)
        if not isinstance(first, Incomplete):
            break
    else:
        raise InputError(f"{sources.given[0]} holds no {'complete ' if start else ''}records")
    names = [prefix.name, *([prefix.name + HELD_OUT_SUFFIX] if settings.held_out else [])]
    check_outputs(prefix, names, isinstance(first, Document | TextFile), sources.files())
    open_file, write = choose_writer(first, sources, model, settings)
    with staging(prefix.parent) as folder, ExitStack() as opened:
        files = [opened.enter_context(closing(open_file(folder / name))) for name in names]
        prepared = write(chain(start, items), files, settings)
        check_filled(prepared, settings)
    return prepared
