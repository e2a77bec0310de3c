"""Turns text, records or images into samples to train on.

Examples:
  partita data book.txt --tokenizer openai-community/gpt2 --held-out 0.05 -o book
  partita data chats.jsonl --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct --seq 1024 --pack
  partita data reviews.csv --tokenizer distilbert/distilbert-base-uncased --columns label=stars
"""

import argparse
import codecs
import dataclasses
import json
from pathlib import Path

from partita.commands.parser import fraction, note, positive
from partita.data.forms import Columns
from partita.data.sources import FORMATS, Sources
from partita.data.tokenizing import LONGEST_ROW
from partita.errors import InputError
from partita.text import read_lines


def encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"'{name}' is not an encoding such as cp1252") from None
    return codecs.lookup(name).name


def row_length(text: str) -> int:
    if (length := positive(text)) > LONGEST_ROW:
        raise argparse.ArgumentTypeError(f"a row holds at most {LONGEST_ROW:,} tokens")
    return length


def column_names(text: str) -> list[tuple[str, str]]:
    pairs = [item.partition("=")[::2] for item in text.split(",")]
    if not all(name.strip() and column.strip() for name, column in pairs):
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=COLUMN, as in text=review")
    return [(name.strip().lower(), column) for name, column in pairs]


def add_reading_flags(parser: argparse.ArgumentParser) -> None:
    """Those that `partita train` has too."""
    add = parser.add_argument_group("reading the data").add_argument
    add("--format", choices=tuple(FORMATS), help="Default: as each file is named")
    add("--encoding", type=encoding, help="Of files without a byte order mark. Default: Unicode")
    add(
        "--columns",
        type=column_names,
        action="extend",
        default=[],
        metavar="NAME=COLUMN,...",
        help="Other names, as in text=review,label=stars",
    )
    add("--field", metavar="NAME", help="Take only this key's text")
    add(
        "--seq", type=row_length, metavar="N", help="Tokens in a row. Default: the longest record's"
    )
    add("--pack", action="store_true", help="Put several conversations in a row")
    add("--chat-template", type=Path, metavar="FILE", help="A Jinja template to use")
    add("--no-template", action="store_true", help="Join prompt and completion as they are")


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="Or a folder, a glob, or a data set on the hub")
    add("--tokenizer", "--model", required=True, help="A name on the hub, a folder, or 'bytes'")
    add("-o", "--output", type=Path, metavar="PREFIX", help="Default: the first file's name")
    add("--held-out", type=fraction, default=0, metavar="FRACTION", help="Set this share aside")
    add("--json", action="store_true", help="Print the counts as one JSON object")
    add_reading_flags(parser)


def sources_of(given: list[str], flags: argparse.Namespace) -> Sources:
    return Sources(given, flags.format, flags.encoding, Columns(dict(flags.columns), flags.field))


def template_of(flags: argparse.Namespace) -> str | None:
    return "".join(read_lines(flags.chat_template, flags.encoding)) if flags.chat_template else None


def prefix_of(flags: argparse.Namespace) -> Path:
    output: Path | None = flags.output
    if output is None:
        return Path(Path(Path(flags.files[0]).resolve().name.removesuffix(".gz")).stem)
    if not output.name:
        raise InputError(f"-o {output} is a folder", "give the start of the files' names")
    return output.with_suffix("") if output.suffix in (".bin", ".idx", ".safetensors") else output


def run(flags: argparse.Namespace) -> int:
    from partita.data.preparing import Settings, prepare
    from partita.data.preprocessors import Preprocessors

    settings = Settings(flags.held_out, flags.seq, flags.pack, use_template=not flags.no_template)
    model, prefix = Preprocessors(flags.tokenizer, template_of(flags)), prefix_of(flags)
    prepared = prepare(sources_of(flags.files, flags), model, prefix, settings)
    if flags.json:
        print(json.dumps(dataclasses.asdict(prepared), indent=2))
        return 0
    for name, counts in prepared.files.items():
        listed = ", ".join(f"{what} {count:,}" for what, count in counts.items())
        print(f"wrote {prefix.with_name(name)}: {listed}")
    if flags.seq or prepared.truncated_records:
        records, tokens = prepared.truncated_records, prepared.truncated_tokens
        print(f"truncated: records {records:,}, tokens {tokens:,}")
    if prepared.dropped_records:
        print(f"dropped, with nothing to learn: records {prepared.dropped_records:,}")
    if prepared.classes:
        print(f"classes, from 0: {', '.join(prepared.classes)}")
    if flags.pack:
        note("these rows are for a model that was imported with --packed")
    return 0
