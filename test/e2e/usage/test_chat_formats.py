"""`partita data` learns what a record means, or refuses what it would lose."""

import json

import pytest
from safetensors.numpy import load_file
from saved_models import CHAT_TEMPLATE, make_tokenizer

from partita.commands import main

ASK, ANSWER = {"role": "user", "content": "Where?"}, {"role": "assistant", "content": "Lima"}
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
KNOWS_TOOLS = "{{ tools | tojson }}" + CHAT_TEMPLATE.replace(
    "</s>",
    "{% for call in message.tool_calls %}{{ call.function.arguments | tojson }}{% endfor %}</s>",
)


def call(arguments):
    function = {"name": "look", "arguments": arguments}
    return {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"type": "function", "function": function}],
    }


@pytest.fixture
def prepare(tmp_path, capsys):
    """Gives a record's tokens and the text that is learned, or else the refusal."""

    def prepare(record, *flags, template=CHAT_TEMPLATE):
        tokenizer = make_tokenizer(template)
        tokenizer.save_pretrained(tmp_path)
        (tmp_path / "in.jsonl").write_text(f"{json.dumps(record)}\n" * 2)
        words = [tmp_path / "in.jsonl", "--tokenizer", tmp_path, "-o", tmp_path / "out", *flags]
        if main(["data", *map(str, words)]) == 2:
            return capsys.readouterr().err
        if not (tmp_path / "out.safetensors").exists():
            return None
        rows = load_file(tmp_path / "out.safetensors")
        learned = tokenizer.convert_ids_to_tokens([int(t) for t in rows["labels"][0] if t >= 0])
        return rows["input_ids"].tolist(), "".join(learned).replace("▁", " ").strip()

    return prepare


def test_other_spellings_of_a_chat_give_the_same_row(prepare):
    plain = prepare({"messages": [ASK, ANSWER]})
    parts = [{"type": "text", "text": "Li"}, {"type": "text", "text": "ma"}]
    assert plain[1] == "Lima</s>"
    assert prepare({"messages": [ASK, ANSWER | {"content": parts}]}) == plain
    assert prepare({"messages": json.dumps([ASK, ANSWER]), "tools": None}) == plain
    assert prepare({"messages": [ASK | {"tool_calls": None}, ANSWER | {"weight": 1}]}) == plain
    assert "is not text" in prepare(
        {"messages": [ASK | {"content": [{"type": "image_url"}]}, ANSWER]}
    )


def test_a_turn_of_weight_zero_is_not_learned(prepare):
    doubtful = {"role": "assistant", "content": "Paris", "weight": 0}
    assert prepare({"messages": [ASK, doubtful, ASK, ANSWER]})[1] == "Lima</s>"
    assert "not 0 or 1" in prepare({"messages": [ASK, doubtful | {"weight": 0.5}]})


def test_json_in_a_string_is_written_once(prepare):
    plain = prepare({"messages": [ASK, call({"day": 1})], "tools": TOOLS}, template=KNOWS_TOOLS)
    assert plain[1] == '{"day": 1}</s>'
    quoted = {"messages": [ASK, call('{"day": 1}')], "tools": json.dumps(TOOLS)}
    assert prepare(quoted, template=KNOWS_TOOLS) == plain


def test_a_template_that_drops_tools_is_refused(prepare):
    assert "message 2's tool calls" in prepare({"messages": [ASK, call({"day": 1})]})
    assert "leaves out 'tools'" in prepare({"messages": [ASK, ANSWER], "tools": TOOLS})


def test_a_label_is_not_dropped_unasked(prepare):
    assert "a classifier takes" in prepare({"text": "Lima", "label": 1})
    assert prepare({"text": "Lima", "label": 1}, "--field", "text") is None


def test_a_row_has_a_limit(prepare):
    assert "16,777,216" in prepare({"messages": [ASK, ANSWER]}, "--seq", 10**11)


def test_a_held_out_file_from_before_is_refused(prepare, tmp_path):
    prepare({"messages": [ASK, ANSWER]}, "--held-out", 0.5)
    before = (tmp_path / "out.safetensors").read_bytes()
    assert "out-held-out.safetensors is from before" in prepare({"messages": [ASK, ANSWER]})
    assert (tmp_path / "out.safetensors").read_bytes() == before
