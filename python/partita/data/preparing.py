"""Documents become a token file, and conversations rows of tokens with labels."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import chain, groupby, islice
from pathlib import Path

from partita.data.labelling import IGNORED, Labelled, label
from partita.data.records import SIDES, Document, Preference, Record, read_records
from partita.data.sample_file import SampleFile
from partita.data.token_file import TokenFile
from partita.data.tokenizing import Tokenizer, encode_stream
from partita.errors import InputError
from partita.files import check_output, staging
from partita.text import read_lines, without_blank_ends

HELD_OUT_SUFFIX = "-held-out"
DOCUMENTS_AT_ONCE = 256


@dataclass(frozen=True)
class Settings:
    """The flags of `partita data`."""

    format: str | None = None
    encoding: str | None = None
    field: str | None = None
    held_out: float = 0
    seq: int | None = None
    pack: bool = False
    use_template: bool = True


@dataclass
class Prepared:
    """`files` gives, for each file that was written, its counts by name."""

    files: dict[str, dict[str, int]] = field(default_factory=dict)
    truncated_records: int = 0
    truncated_tokens: int = 0
    dropped_records: int = 0


@dataclass(frozen=True)
class TextFile:
    """One document, of any length."""

    where: str
    parts: Iterator[str]


def holds_records(path: Path, first_line: str) -> bool:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".jsonl", ".ndjson", ".json"):
        return True
    looks_like_json = first_line.lstrip().startswith('{"') and first_line.rstrip().endswith("}")
    if looks_like_json or suffix in (".csv", ".tsv"):
        raise InputError(
            f"{path} looks like {'JSON Lines' if looks_like_json else 'a table'}",
            "say what to read it as, with --format text or --format jsonl",
        )
    return False


def read_file(path: Path, settings: Settings) -> Iterator[Record | TextFile]:
    lines, start = read_lines(path, settings.encoding), []
    for line in lines:
        start.append(line)
        if line.strip():
            break
    else:
        raise InputError(f"{path} is empty")
    if settings.format == "jsonl" or (settings.format is None and holds_records(path, start[-1])):
        yield from read_records(path, chain(start, lines), settings.field)
    elif settings.field is not None:
        raise InputError(f"--field: {path} is read as text", "give --format jsonl")
    else:
        yield TextFile(str(path), without_blank_ends(chain(start, lines)))


def mixed(where: str) -> InputError:
    return InputError(
        f"{where}: plain text and conversations cannot go into one file", "prepare them apart"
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
    items: Iterator[Record | TextFile],
    tokenizer: Tokenizer,
    files: list[TokenFile],
    settings: Settings,
) -> Prepared:
    prepared, split = Prepared(), splits(settings.held_out)
    for _, run in groupby(items, type):
        while batch := list(islice(run, DOCUMENTS_AT_ONCE)):
            texts = []
            for item in batch:
                if isinstance(item, TextFile):
                    add_text(item, tokenizer, files, settings.held_out)
                elif not isinstance(item, Document):
                    raise mixed(item.where)
                elif item.text.strip():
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
    items: Iterator[Record | TextFile],
    tokenizer: Tokenizer,
    files: list[SampleFile],
    settings: Settings,
) -> Prepared:
    prepared, split = Prepared(), splits(settings.held_out)
    for item in items:
        if isinstance(item, Document | TextFile):
            raise mixed(item.where)
        sides = (item.chosen, item.rejected) if isinstance(item, Preference) else (item,)
        if len(sides) != len(files[0].sides):
            raise InputError(
                f"{item.where}: preferences and other records cannot go into one file",
                "prepare them apart",
            )
        wholes = [label(tokenizer, side, settings.use_template) for side in sides]
        kept = [
            Labelled(each.tokens[: settings.seq], each.labels[: settings.seq]) for each in wholes
        ]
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


def check_filled(prepared: Prepared, settings: Settings) -> None:
    empty = [name for name, counts in prepared.files.items() if counts["tokens"] == 0]
    if len(empty) == len(prepared.files):
        raise InputError(
            "no record has anything to learn",
            f"--seq {settings.seq} ends before every answer" if prepared.truncated_records else "",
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


def prepare(paths: list[Path], tokenizer: Tokenizer, prefix: Path, settings: Settings) -> Prepared:
    """Writes a token file or `prefix`.safetensors, and the like for what is held out."""
    items = chain.from_iterable(read_file(path, settings) for path in paths)
    if (first := next(items, None)) is None:
        raise InputError(f"{paths[0]} holds no records")
    items, is_text = chain([first], items), isinstance(first, Document | TextFile)
    if is_text and (settings.seq or settings.pack or not settings.use_template):
        raise InputError(
            f"{first.where} is plain text, to which --seq, --pack and --no-template do not apply",
            "an executable cuts a token file into samples of the length it was compiled for",
        )
    sides = [f"{side}_" for side in SIDES] if isinstance(first, Preference) else [""]
    if settings.pack and isinstance(first, Preference):
        raise InputError("--pack does not apply to preferences, each of which needs its own rows")
    names = [prefix.name, *([prefix.name + HELD_OUT_SUFFIX] if settings.held_out else [])]
    check_outputs(prefix, names, is_text, paths)

    with staging(prefix.parent) as folder, ExitStack() as opened:
        if is_text:
            tokens = [
                opened.enter_context(closing(TokenFile(folder / name, tokenizer.vocabulary_size)))
                for name in names
            ]
            prepared = write_documents(items, tokenizer, tokens, settings)
        else:
            samples = [
                opened.enter_context(closing(SampleFile(folder / f"{name}.safetensors", sides)))
                for name in names
            ]
            prepared = write_samples(items, tokenizer, samples, settings)
        check_filled(prepared, settings)
    return prepared
