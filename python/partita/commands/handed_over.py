"""The ends of two of the tool's own commands, whose flags it has checked."""

from pathlib import Path
from tempfile import TemporaryDirectory

from partita.api.tool import ask
from partita.files import check_output, staging


def export(kind: str, run: str, model: str, output: str) -> int:
    if kind == "peft":
        from partita.exporting.peft import export_adapters

        export_adapters(Path(run), Path(model), Path(output))
        return 0
    from partita.exporting.gguf_file import check_family, write_gguf
    from partita.huggingface.record import ModelFile

    target = Path(output)
    check_output(target, [Path(model), Path(f"{model}.data")])
    check_family(ModelFile.read(Path(model)).config)
    with staging(target.parent) as draft, TemporaryDirectory(dir=draft) as folder:
        ask("export", f"--model={model}", "--format=pretrained", "-o", folder, "--", run)
        write_gguf(Path(folder), draft / target.name)
    return 0


def bundle(folder: str, ranks: str) -> int:
    from partita.exporting import bundle

    bundle.bundle(Path(folder), int(ranks))
    return 0
