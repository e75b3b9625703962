import pytest

import opkiln
from opkiln.backends import cpu
from opkiln.frontend import read_ops
from opkiln.graph.plan import Options
from opkiln.package.kernels import kernel_sources
from opkiln.target.devices import DeviceKind
from opkiln.target.isa import GENERIC
from support import SPECS


def test_a_failure_of_the_compiler_names_the_op(monkeypatch):
    def failing(*_):
        raise AssertionError

    monkeypatch.setattr(cpu, "kernel_sources", failing)
    (op,) = read_ops([SPECS / "arithmetic" / "add.yaml"])
    with pytest.raises(opkiln.BuildError, match=r"while compiling `add`.*This is a bug in opkiln") as caught:
        kernel_sources(op, DeviceKind.CPU, GENERIC, Options())
    assert isinstance(caught.value.__cause__, AssertionError)
