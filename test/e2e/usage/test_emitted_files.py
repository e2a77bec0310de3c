"""What `--emit source` and `--emit mlir` write is usable on its own."""

import pytest
from commands import Program, partita, run
from reference import assert_same_training


def emit(job, kind, strategy, folder, *flags):
    options = ["--strategy", strategy, "--emit", kind, "-o", folder]
    partita("compile", job.model, *(flags or job.training_flags()), *options)
    return folder


@pytest.mark.thorough
def test_emitted_source_builds_elsewhere_with_cmake_alone(make_job, tmp_path):
    job, build = make_job("regressor"), tmp_path / "build"
    source = emit(job, "source", "dp=2", tmp_path / "source").rename(tmp_path / "moved")
    run("cmake", "-S", source, "-B", build, "-G", "Ninja")
    run("cmake", "--build", build)
    files = [path for path in build.iterdir() if path.is_file()]
    (program,) = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    assert_same_training(job.run_training(Program(program, 2)), job.expected())


def test_every_phase_parses_again(make_job, tmp_path):
    folder = emit(make_job("llama"), "mlir", "dp=2,tp=2", tmp_path / "phases")
    printed = "".join(run("partita-opt", path).stdout for path in folder.glob("*.mlir"))
    for expected in ("graph.", "dist.", "exec.", "all_reduce"):
        assert expected in printed


def test_source_grows_with_neither_ranks_nor_micro_batches(make_job, tmp_path):
    job = make_job("gpt2")

    def source_bytes(replicas, micro_batches):
        flags = job.training_flags(batch=replicas * micro_batches)
        folder = tmp_path / f"{replicas}x{micro_batches}"
        emit(job, "source", f"dp={replicas},micro-batch=1,zero=0", folder, *flags)
        return (folder / "model.cpp").stat().st_size

    smallest = source_bytes(2, 4)
    assert source_bytes(2, 64) < 1.1 * smallest
    assert source_bytes(512, 4) < 1.1 * smallest
