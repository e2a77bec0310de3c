"""The manual's commands run, and its links lead somewhere."""

import re
import shutil
from pathlib import Path

import pytest
import transformers
from commands import run
from saved_models import save_chat_model

from devtools.workspace import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_has_its_target_and_every_page_a_link():
    reached, broken = set(PAGES[:2]), []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", prose_of(page)):
            reached.add(target := (page.parent / path).resolve() if path else page)
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken
    assert reached >= set(PAGES)


@pytest.mark.thorough
@pytest.mark.parametrize("models", ["tiny", pytest.param("real", marks=pytest.mark.pretrained)])
@pytest.mark.parametrize(
    ("page", "results"),
    [
        ("README.md", ["tuned/model.safetensors", "plan.html"]),
        ("docs/tutorial.md", ["run/checkpoint-00000020", "adapter/adapter_config.json"]),
    ],
)
def test_the_commands_run(page, results, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PARTITA_CACHE", str(tmp_path / "cache"))
    shutil.copytree(ROOT / "examples", "examples")
    if models == "tiny":
        # A folder goes before the hub's model of the same name.
        save_chat_model(hub := Path("HuggingFaceTB/SmolLM2-135M-Instruct"))
        transformers.AutoConfig.from_pretrained(hub).save_pretrained("examples/llama/llama-70b")
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    run("bash", "-ec", "".join(blocks))
    assert all(Path(name).exists() for name in results)
