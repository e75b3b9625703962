"""Whole NEON kernels, called through the C ABI. On x86 they are cross-compiled and run under QEMU."""

import platform
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from opkiln.frontend import read_ops
from support import require_tool
from targets.emulated import Harness, build_for_neon
from targets.sample import SAMPLE


@pytest.fixture(scope="module")
def doubled():
    [op] = read_ops([Path(__file__).with_name("bodies.yaml")])
    return op


@pytest.fixture(scope="module")
def neon(sample_ops, doubled, tmp_path_factory):
    emulator = [] if platform.machine() == "aarch64" else [require_tool("qemu-aarch64")]
    ops = [*sample_ops.values(), doubled]
    program = build_for_neon(ops, tmp_path_factory.mktemp("neon"))
    with closing(Harness([*emulator, program], ops)) as harness:
        yield harness


@pytest.mark.parametrize("name", SAMPLE)
def test_a_kernel_agrees_with_the_reference(neon, exam_for, name):
    exam = exam_for(name)
    exam.hold(partial(neon.call, exam.program))


@pytest.mark.parametrize("step", [1, -3])
def test_the_neon_body_is_the_one_that_runs(neon, doubled, step):
    x = np.arange(39, dtype=np.float32)[::step]
    y, body = neon.call(doubled.programs[0], x=x)
    assert (y.tolist(), body) == ((2 * x).tolist(), 1)
