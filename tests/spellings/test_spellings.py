"""The benchmark's jobs: every spelling is right, and gets the structure that its job's other spellings do."""

import numpy as np
import pytest
from benchmarks.spellings.jobs import JOBS

import opkiln
from opkiln.backends.cpu import explain
from opkiln.frontend import read_ops
from opkiln.target.isa import AVX2

pytestmark = pytest.mark.usefixtures("quick_cc")
jobs = pytest.mark.parametrize("job", JOBS, ids=lambda job: job.name)


@pytest.fixture(scope="module")
def kernels():
    return opkiln.load([job.path for job in JOBS])


@jobs
def test_every_spelling_agrees_with_numpy(kernels, job):
    inputs = job.draw(job.small)
    for op in read_ops([job.path]):
        job.check(getattr(kernels, op.signature.name)(*inputs), inputs)


def all_loops(loops):
    return [each for loop in loops for each in (loop, *all_loops(loop["loops"]))]


@jobs
def test_every_spelling_is_vectorised_threaded_and_tiled_alike(job):
    is_tiled = set()
    for op in read_ops([job.path]):
        nests = explain(op, AVX2)["kernels"][0]["plans"][0]["nests"]
        for nest in (nest for nest in nests if nest["loops"]):
            # Only the few partial results of a split reduction are joined on one thread.
            assert nest["threads_over"] or nest["loops"][0]["index"].startswith("part"), op.signature.name
            assert any(loop["lanes"] > 1 for loop in all_loops(nest["loops"])), op.signature.name
        is_tiled.add(any(loop["multiplies"] for nest in nests for loop in all_loops(nest["loops"])))
    assert len(is_tiled) == 1


@pytest.mark.parametrize("first", ["", "      running[i] = running[i - 1] + 1 if i > 0 else 0\n"])
def test_a_total_written_as_a_loop_is_as_accurate_as_sum(load_spec, first):
    spec = (
        "op: mean\ninputs:\n  x: float32[N]\noutputs:\n  y: float32[]\n"
        + "  running: int8[N]\n" * bool(first)
        + f"compute: |\n  total = 0.0\n  for i in range(N):\n{first}      total += x[i]\n  y = total / N\n"
    )
    result = load_spec(spec).mean(np.broadcast_to(np.float32(1), 30_000_000))
    assert (result[0] if first else result) == 1
