"""Options and fixtures of the end-to-end tests."""

import os

import pytest

from devtools.local_ranks import CROWDED_VARIABLES

pytest.register_assert_rewrite("jobs", "reference")


def pytest_configure():
    """For the ranks that the package starts."""
    os.environ.update(CROWDED_VARIABLES)


def pytest_addoption(parser):
    parser.addoption("--draws", type=int, default=4, help="how many random graphs to test")
    parser.addoption("--first-seed", type=int, default=0, help="seed of the first random graph")


def pytest_generate_tests(metafunc):
    if "graph_seed" in metafunc.fixturenames:
        first = metafunc.config.getoption("--first-seed")
        metafunc.parametrize(
            "graph_seed", range(first, first + metafunc.config.getoption("--draws"))
        )


@pytest.fixture(scope="session")
def make_job(tmp_path_factory):
    """Gives the named workload as a Job. Each is exported once, for all workers."""
    import torch
    import workloads
    from jobs import Job, write_files

    torch.set_num_threads(1)
    base = tmp_path_factory.getbasetemp()
    exports = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "exports"

    def make(name):
        workload = workloads.create(name)
        write_files(workload, exports / name)
        return Job(workload, exports / name, tmp_path_factory.mktemp(name))

    return make
