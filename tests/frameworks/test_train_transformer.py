"""The example that trains a language model under autocast."""

import re
import runpy

import pytest

import opkiln
from support import ROOT, SPECS, run_python


def in_the_dtype_used(name):
    dtype = "float32" if name == "layer_norm" else "bfloat16"
    return re.sub(r"T: \[float32.*", f"T: [{dtype}]", next(SPECS.rglob(f"{name}.yaml")).read_text())


def test_the_loss_curve_is_that_of_plain_torch(torch, quick_cc):
    example = runpy.run_path(str(ROOT / "examples/train_transformer.py"))
    ops = opkiln.loads("---\n".join(map(in_the_dtype_used, example["OPS"])), gradients=True)
    sizes = example["Sizes"](steps=20, batch=4, length=8, width=16, heads=2, layers=1, vocabulary=20)
    ours, plain = (list(example["train"](each, sizes)) for each in (ops, example["PLAIN"]))
    assert ours == pytest.approx(plain, rel=0.02)
    assert ours[-1] < 0.7 * ours[0]


@pytest.mark.exhaustive
def test_it_needs_less_memory(torch):
    code = "import sys; from examples.train_transformer import main; sys.exit(main())"
    [row] = (line for line in run_python(code, "--steps=2", cwd=ROOT).splitlines() if "memory" in line)
    ours, plain = map(float, row.split()[-2:])
    assert 0 < ours < plain
