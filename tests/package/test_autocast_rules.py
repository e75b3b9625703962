"""Which rule a build gives an op for torch's autocast."""

import pytest

from opkiln.graph.reading import read_all
from opkiln.package.autocast import autocast_rule, is_mostly_contraction
from opkiln.spec.diagnostics import SpecError
from support import ROOT

OP = """
op: matmul
types: {{T: [float32, bfloat16]}}
inputs: {{a: "T[N, N]", b: "T[N, N]"}}
outputs: {{y: "T[N, N]"}}
{extra}
compute: |
  y[i, j] = {value}
"""
PRODUCT = "sum(a[i, k] * b[k, j] for k in range(N))"


@pytest.mark.parametrize(
    ("value", "extra", "rule"),
    [
        (PRODUCT, "", "lower"),
        (f"tanh({PRODUCT}) + a[i, j]", "", "lower"),
        ("sum(a[i, k] * b[k, j] / N if k <= i else 0 for k in range(N))", "", "lower"),
        (PRODUCT, "autocast: widest", "widest"),
        ("a[i, j] * b[i, j]", "", "widest"),
        ("sum(a[i, k] * b[0, k] for k in range(N))", "", "widest"),
        ("sum((a[i, k] - b[j, k]) ** 2 for k in range(N))", "", "widest"),
        ("max(a[i, k] * b[k, j] for k in range(N))", "", "widest"),
        (f"{PRODUCT} + max(a[i, k] + b[k, j] for k in range(N))", "", "widest"),
    ],
)
def test_structure_decides_unless_the_spec_does(write_spec, value, extra, rule):
    [op] = read_all([write_spec(OP.format(value=value, extra=extra))])
    assert autocast_rule(op) == rule


def test_an_unknown_rule(write_spec):
    with pytest.raises(SpecError, match="did you mean `lower`"):
        read_all([write_spec(OP.format(value=PRODUCT, extra="autocast: lowr"))])


@pytest.mark.parametrize(
    ("name", "expected"), [("matmul", True), ("attention", True), ("fir", True), ("forces", False)]
)
def test_equivalent_spellings_agree(name, expected):
    ops = read_all([ROOT / "benchmarks" / "spellings" / f"{name}.yaml"])
    assert set(map(is_mostly_contraction, ops)) == {expected}


def test_the_librarys_contractions(sampled_specs):
    found = {op.signature.name for op in read_all([sampled_specs]) if is_mostly_contraction(op)}
    assert found == {
        *("matmul", "fully_connected", "attention", "linear_ce", "lstm"),
        *("conv2d", "depthwise_conv2d", "grouped_conv2d"),
        *("smooth_twice", "lenet", "recommender", "transformer_block"),
    }
