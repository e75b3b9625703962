"""Outputs whose shapes only the run decides, as torch's tensors."""

import pytest

import opkiln
from support import ROOT

pytestmark = pytest.mark.usefixtures("quick_cc")


def test_an_open_size_is_unbacked_and_each_run_makes_its_own_tensor(torch):
    kernels = opkiln.load(ROOT / "tests" / "graphs" / "open_sizes.yaml", ops=["repeat"])
    x, times = torch.arange(6.0).reshape(3, 2), torch.tensor([2, 0, 1])
    compiled = torch.compile(lambda x, n: kernels.repeat(x, n).turned + 1, backend="eager", fullgraph=True)
    context = kernels.Repeat().bind(x, times)
    results = []
    for _ in range(2):
        wanted = x.repeat_interleave(times, 0).T
        results += [(context.run().turned, wanted), (compiled(x, times) - 1, wanted)]
        times += 3
    for found, wanted in results:
        torch.testing.assert_close(found, wanted)
