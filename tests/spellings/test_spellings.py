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


@pytest.mark.parametrize(
    "more", ["", "last = 0.5 * last + x[i]", "if x[i] < 0: break"], ids=["alone", "recurrence", "break"]
)
def test_a_total_written_as_a_loop_is_as_accurate_as_sum(load_spec, more):
    spec = f"""
        op: mean
        inputs: {{x: "float32[N]"}}
        outputs: {{y: "float32[]"}}
        compute: |
          total, last = 0.0, 0.0
          for i in range(N):
              total += x[i]
              {more}
          y = total / N + 0 * last
    """
    assert load_spec(spec).mean(np.broadcast_to(np.float32(1), 30_000_000)) == 1
