"""`partita generate` and `partita.generate`, from text to text."""

import json

import pytest
import torch
from commands import partita as tool
from saved_models import make_tokenizer, save_chat_model

import partita
from partita.commands import main
from partita.generating.answers import Answers
from partita.generating.prompts import read_prompts, spell

NEW = 6


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    """A saved model, that model, and a cache that the tests share."""
    folder = tmp_path_factory.mktemp("chat")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PARTITA_CACHE", str(folder / "cache"))
        yield folder / "saved", save_chat_model(folder / "saved"), folder / "cache/generate"


def expected_tokens(model, ids, count=NEW):
    found = model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=count)
    return found[0, len(ids) :].tolist()


def test_prompts_are_answered_in_the_chat_template_by_one_compiled_program(chat, tmp_path, capsys):
    folder, model, cache = chat
    tokenizer, texts = make_tokenizer(), ["Peru?", "-$(What) is `it`?"]
    chats = [[{"role": "user", "content": text}] for text in texts]
    templated = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    heard = []
    answers = partita.generate(
        folder, [texts[0], chats[1]], max_new_tokens=NEW, on_text=lambda *each: heard.append(each)
    )
    assert [each.tokens for each in answers] == [expected_tokens(model, ids) for ids in templated]
    assert ["".join(text for n, text, _ in heard if n == own) for own in (0, 1)] == answers
    assert len(heard) > 2

    (program,) = cache.glob("programs/*/program")
    built = program.stat().st_mtime_ns
    (tmp_path / "prompts.txt").write_text("\r\n\r\n".join(texts), encoding="utf-16")
    flags = ["generate", str(folder), "--max-new-tokens", str(NEW), "--json"]
    assert main([*flags, "--prompts", str(tmp_path / "prompts.txt"), "--no-template"]) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    plain = [expected_tokens(model, ids) for ids in tokenizer(texts)["input_ids"]]
    assert [(line["prompt"], line["tokens"]) for line in lines] == list(
        zip(texts, plain, strict=True)
    )
    assert [each.stat().st_mtime_ns for each in cache.glob("programs/*/program")] == [built]

    with pytest.raises(partita.InputError, match=r"prompt 1 has \d+ tokens, and may have 1 to 31"):
        partita.generate(folder, ["Peru?", "Lima " * 40], dim={"seq": 32})


def test_the_cache_follows_its_files_and_keeps_few_entries(tmp_path, monkeypatch):
    from partita.generating.cache import ENTRIES_KEPT, cached, stamps_of

    monkeypatch.setenv("PARTITA_CACHE", str(tmp_path))
    source = tmp_path / "source"
    for size in range(ENTRIES_KEPT + 2):
        source.write_text("x" * size)
        entry = cached(
            "kind", stamps_of([source]), lambda to: (to / "copy").write_text(source.read_text())
        )
        assert (entry / "copy").read_text() == "x" * size
    assert len(list(entry.parent.iterdir())) == ENTRIES_KEPT


def test_a_character_of_several_tokens_is_heard_whole():
    class Bytes:
        def batch_decode(self, rows, **_):
            return [bytes(row).decode(errors="replace") for row in rows]

    heard = []
    answers = Answers(Bytes(), [[], []], lambda *each: heard.append(each))
    answers.add(1, ord("b"), last=True)
    for place, token in enumerate("aé".encode()):
        answers.add(0, token, last=place == 2)
    assert heard == [(0, "a", False), (0, "", False), (0, "é", True), (1, "b", True)]


def test_a_file_of_records_holds_texts_and_conversations(tmp_path):
    messages = [{"role": "user", "content": "Hi"}]
    records = ["a", {"Prompt": "b"}, {"text": "c", "messages": None}, {"messages": messages}]
    (tmp_path / "p.JSONL").write_text("\n\n".join(map(json.dumps, records)))
    assert list(map(spell, read_prompts(tmp_path / "p.JSONL"))) == ["a", "b", "c", messages]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--prompt", "a", "--prompt", " "], "prompt 1 is empty"),
        (["--prompt", "a"], "./absent is not there"),
        ([], "one of the arguments --prompt --prompts is required"),
    ],
)
def test_bad_input_is_named(flags, complaint):
    assert complaint in tool("generate", "./absent", *flags, status=2).stderr


@pytest.mark.pretrained
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(
    "name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"]
)
def test_a_pretrained_model_gives_the_tokens_of_transformers(name, ranks):
    import transformers

    texts = ["Why is the sky blue?", "Translate to German: The old house stands by the river, " * 4]
    tokenizer, has_encoder = transformers.AutoTokenizer.from_pretrained(name), "t5" in name
    auto = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
    model = auto.from_pretrained(name, dtype=torch.float32)
    answers = partita.generate(name, texts, max_new_tokens=40, strategy={"tp": ranks})
    for text, answer in zip(texts, answers, strict=True):
        ids = tokenizer(text)["input_ids"]
        if tokenizer.chat_template:
            chat = [{"role": "user", "content": text}]
            ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        found = model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=40)
        assert answer.tokens == found[0, 1 if has_encoder else len(ids) :].tolist()
