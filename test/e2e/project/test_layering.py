"""The compiler's dependencies point one way, as docs/reference/source-tree.md lists them."""

import re
from collections import Counter
from graphlib import TopologicalSorter

import pytest

from devtools.workspace import ROOT

FOLDERS = {
    path.parent.name: path.parent
    for top in ("dialects", "lib")
    for path in sorted((ROOT / top).glob("*/CMakeLists.txt"))
}


def links_of(library):
    text = (FOLDERS[library] / "CMakeLists.txt").read_text()
    return set(re.findall(r"Partita(\w+)", text.partition("LINK")[2].partition(")")[0]))


def reached_from(library):
    return {library}.union(*map(reached_from, links_of(library)))


def test_a_library_links_only_earlier_rows():
    section = (
        (ROOT / "docs/reference/source-tree.md")
        .read_text()
        .split("## Libraries")[1]
        .split("## ")[0]
    )
    earlier = set()
    for cell in re.findall(r"^\| (`.*?) \|", section, re.MULTILINE):
        row = re.findall(r"\w+", cell)
        for library in row:
            assert links_of(library) <= earlier, library
        earlier.update(row)
    assert earlier == set(FOLDERS)


@pytest.mark.parametrize("library", FOLDERS)
def test_a_library_includes_only_public_headers_of_what_it_links(library):
    files = [*FOLDERS[library].rglob("*"), *(ROOT / "include/partita" / library).glob("*")]
    text = "".join(file.read_text() for file in files if file.suffix in (".h", ".cpp"))
    public = set(re.findall(r'#include "(?:partita|dialects)/([A-Z]\w+)/', text))
    assert public <= reached_from(library)
    assert set(re.findall(r'#include "(\.\.|runtime|lib/\w+)/', text)) <= {f"lib/{library}"}


def source_files():
    tops = ("dialects", "include", "lib", "runtime", "tools")
    return [file for top in tops for file in (ROOT / top).rglob("*") if file.is_file()]


def test_no_folder_is_crowded():
    counts = Counter(file.parent for file in source_files())
    assert [folder for folder, count in counts.items() if count > 25] == []


def test_includes_between_folders_form_no_cycle():
    def folder_of(file):
        """A library's public headers count with the folder of the source that has their name."""
        if not file.is_relative_to(ROOT / "include"):
            return file.parent
        library = ROOT / "lib" / file.parent.name
        return next(library.rglob(f"{file.stem}.cpp"), file).parent

    order = TopologicalSorter()
    for file in source_files():
        library = ROOT.joinpath(*file.relative_to(ROOT).parts[:2])
        roots = [library, ROOT, ROOT / "include", ROOT / "runtime", ROOT / "runtime/include"]
        for name in re.findall(r'#include "(\w+/.*)"', file.read_text()):
            header = next((root / name for root in roots if (root / name).exists()), file)
            order.add(folder_of(file), *{folder_of(header)} - {folder_of(file)})
    order.prepare()
