"""`partita data` on tables and on records of every form."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest
from safetensors.numpy import load_file
from saved_models import make_tokenizer, save_chat_model, save_model
from workloads import IGNORED

from partita.commands import main

ROWS = [("Lima, by the sea", "Peru"), ('It is "Paris";\nor not', "France"), ("NA", "Peru")]


def table(separator=",", header=("text", "label"), rows=ROWS, **dialect):
    file = io.StringIO()
    csv.writer(file, delimiter=separator, **dialect).writerows([header, *rows])
    return file.getvalue()


def columns():
    return pyarrow.table(dict(zip(("text", "label"), zip(*ROWS, strict=True), strict=True)))


SAVED_AS = {
    "semicolons.csv": table(";"),
    "tabs.tsv": table("\t"),
    "capitals.CSV": table(header=("Text ", "LABEL")),
    "title.csv": "Reviews of places,\n\n" + table() + ",\n\n",
    "excel.csv": "sep=;\n" + table(";", quoting=csv.QUOTE_ALL),
    "index.csv": table(header=("", "label", "text"), rows=[(1, b, a) for a, b in ROWS]),
    "utf-16.csv": table("\t").encode("utf-16"),
    "lines.jsonl": "".join(json.dumps({"text": a, "label": b}) + "\n" for a, b in ROWS),
    "table.parquet": lambda path: pyarrow.parquet.write_table(columns(), path),
    "table.arrow": lambda path: pyarrow.feather.write_feather(columns(), path),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save_chat_model(folder / "chat")
    for name, auto_class, kind, sizes in (
        ("encoder", "AutoModel", "distilbert", {"dim": 12, "n_layers": 1, "hidden_dim": 8}),
        ("translator", "AutoModelForSeq2SeqLM", "t5", {"d_model": 8, "decoder_start_token_id": 1}),
    ):
        save_model(folder / name, auto_class, kind, vocab_size=140, **sizes)
        make_tokenizer(None).save_pretrained(folder / name)
    return folder


@pytest.fixture
def prepare(models, tmp_path, monkeypatch, capsys):
    """Gives the tensors and the counts, or the message if it must fail."""
    monkeypatch.chdir(tmp_path)

    def run(name, contents, *flags, model="encoder", status=0):
        if isinstance(contents, list):
            contents = json.dumps(contents)
        if callable(contents):
            contents(name)
        elif contents is not None:
            Path(name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        words = [name, "--model", models / model, "-o", "out", "--json", *flags]
        assert main(["data", *map(str, words)]) == status
        said = capsys.readouterr()
        if status:
            return said.err
        tensors = {name: each.tolist() for name, each in load_file("out.safetensors").items()}
        return tensors, json.loads(said.out)

    return run


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_table_gives_the_same_rows_however_it_was_saved(prepare, name):
    tensors, counts = prepare(name, SAVED_AS[name])
    assert counts["classes"] == ["France", "Peru"] and tensors["labels"] == [1, 0, 1]
    rows = zip(tensors["input_ids"], tensors["attention_mask"], strict=True)
    wanted = make_tokenizer()([text for text, _ in ROWS])["input_ids"]
    assert [tokens[: sum(mask)] for tokens, mask in rows] == wanted


def test_folders_and_globs_hold_the_training_split(prepare):
    Path("set").mkdir()
    for name, rows in (("train-0", ROWS[:2]), ("train-1", ROWS[2:]), ("test-0", ROWS[:1])):
        Path(f"set/{name}.csv").write_text(table(rows=rows))
    wanted = prepare("all.csv", table())[0]
    assert prepare("set", None)[0] == wanted == prepare("set/train*", None)[0]


def test_other_columns_are_mapped_and_blank_rows_counted(prepare):
    contents = table(header=("review", "place"), rows=[*ROWS, ("Lima", "")])
    assert "'review', 'place'" in prepare("odd.csv", contents, status=2)
    tensors, counts = prepare("odd.csv", contents, "--columns", "text=review,label=place")
    assert tensors == prepare("all.csv", table())[0] and counts["dropped_records"] == 1


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("text,label\nLima,Peru\nParis, of course,France\n", "row 3 has 3 cells"),
        ('text,label\nLima,Peru\n"Paris,France\n', "row 3 is not CSV"),
        ("text,label,Text\na,b,c\n", "'text' appears twice"),
        ("text,label\nLima,Peru\n", "1 different labels"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(prepare, contents, message):
    assert message in prepare("bad.csv", contents, status=2)
    assert not list(Path().glob("out*"))


@pytest.mark.parametrize(
    "record",
    [
        {"conversations": [{"from": "human", "value": "Peru"}, {"from": "gpt", "value": "Lima"}]},
        {"instruction": "Peru", "input": "", "output": "Lima"},
        {"Question": "Peru", "Answer": "Lima"},
    ],
)
def test_other_forms_of_a_chat_give_its_rows(prepare, record):
    turns = [{"role": "user", "content": "Peru"}, {"role": "assistant", "content": "Lima"}]
    wanted = prepare("chat.json", [{"messages": turns}], model="chat")[0]
    assert prepare("other.json", [record], model="chat")[0] == wanted


def test_a_decoder_reads_the_target_one_position_late(prepare):
    records = [
        {"source": "Peru", "target": "Lima, by the sea"},
        {"source": "Paris", "target": "It"},
    ]
    tensors = prepare("pairs.json", records, model="translator")[0]
    for record, given, labels in zip(
        records, tensors["decoder_input_ids"], tensors["labels"], strict=True
    ):
        target = make_tokenizer()(record["target"])["input_ids"]
        assert given[: len(target)] == [1, *target[:-1]]
        assert labels == target + [IGNORED] * (len(labels) - len(target))


def test_an_answer_is_labelled_by_its_first_and_last_token(prepare):
    answers = {"text": ["Lima"], "answer_start": [10]}
    record = {"question": "Peru?", "context": "Paris and Lima by the sea", "answers": answers}
    tensors = prepare("squad.json", [record])[0]
    first, last = tensors["labels"][0]
    tokens = np.array(tensors["input_ids"][0])[first : last + 1]
    assert make_tokenizer().backend_tokenizer.decode(tokens).strip(" ▁").replace(" ", "") == "Lima"
