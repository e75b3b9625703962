"""The standard library's gradients against torch's."""

import importlib
from functools import cache

import pytest

from gradients.evaluated import first_variant, function_of
from opkiln.backends.cpu.schedule.pipeline import schedule
from opkiln.build.api import load_ops
from opkiln.frontend import read_ops
from opkiln.graph.gradient import gradient_ops
from opkiln.ir.names import spelling
from opkiln.loops.buffers import Home
from opkiln.target.isa import AVX2
from opkiln.verify.calls import variant_function
from support import SPECS, require_device

pytestmark = pytest.mark.usefixtures("quick_cc")

NO_FLOAT_OUTPUT = "it has no float output"
NO_FLOAT_INPUT = "it has no float input"
WITHOUT_GRADIENT = {
    **dict.fromkeys(
        ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"], NO_FLOAT_OUTPUT
    ),
    **dict.fromkeys(["argmax", "argmin", "nearest_centroid", "non_max_suppression"], NO_FLOAT_OUTPUT),
    **dict.fromkeys(["escape_time", "quantize_int8", "argsort", "searchsorted"], NO_FLOAT_OUTPUT),
    **dict.fromkeys(["logical_and", "logical_or", "logical_not", "run_lengths"], NO_FLOAT_INPUT),
}
FAMILIES = sorted({path.parent.name for path in SPECS.glob("*/*.yaml")} - {"models"})
COMPILED = (
    *("bias_gelu", "softmax", "multiply", "add_layer_norm", "cross_entropy", "dropout", "reduce_max"),
    *(
        "fully_connected",
        "max_pool2d",
        "cumsum",
        "gather",
        "top_k",
        "heat_step",
        "selective_scan",
        "attention",
    ),
)
ON_OPENCL = ("add_layer_norm", "fully_connected", "max_pool2d", "cumsum", "gather", "selective_scan")


@cache
def derived(family):
    """The gradients by their forward ops' names, and the reasons."""
    gradients, reasons = gradient_ops([first_variant(op) for op in read_ops([SPECS / family])])
    return {op.signature.gradient_of: op for op in gradients if not op.is_internal}, reasons


def built(gradients, **options):
    """With the internal op that sums a broadcast input's gradient."""
    derived_ops, _ = gradient_ops([first_variant(op) for op in read_ops([SPECS / "arithmetic" / "add.yaml"])])
    return load_ops([*gradients, *(op for op in derived_ops if op.is_internal)], **options)


def plan_of(family, name):
    return schedule(derived(family)[0][name].programs[0], AVX2).plans[0]


@pytest.fixture(scope="module")
def check(torch):
    """Holds a gradient against torch in each of its cases."""
    table = importlib.import_module("gradients.torch_ops")

    def check(gradient, function, **options):
        cases = [case for case in table.CASES if case.op == gradient.signature.gradient_of]
        assert cases, f"{gradient.signature.name} has no case"
        for case in cases:
            try:
                table.assert_agrees(case, gradient, function, **options)
            except AssertionError as error:
                pytest.fail(f"{case.op} {case.attrs}: {error}", pytrace=False)

    return check


def test_the_ops_without_a_gradient_are_known():
    assert {name: why for family in FAMILIES for name, why in derived(family)[1].items()} == WITHOUT_GRADIENT


@pytest.mark.parametrize(
    ("family", "name", "products"),
    [
        ("linear", "matmul", 2),
        ("linear", "fully_connected", 2),
        ("vision", "conv2d", 2),
        ("vision", "grouped_conv2d", 2),
        ("sequence", "attention", 5),
    ],
)
def test_the_gradient_of_a_product_is_tiled(family, name, products):
    assert sum(len(nest.products) for nest in plan_of(family, name).nests) >= products


@pytest.mark.parametrize(
    ("family", "name"),
    [("normalization", "add_layer_norm"), ("activations", "bias_gelu"), ("activations", "softmax")],
)
def test_rows_take_one_pass(family, name):
    plan = plan_of(family, name)
    assert sum(any(each.buffer in ("x", "d_y") for each in nest.footprints) for nest in plan.nests) == 1
    stored = {spelling(name) for name, buffer in plan.buffers.items() if buffer.home is Home.SHARED}
    assert stored <= {"partial_sum"}


@pytest.mark.parametrize("family", FAMILIES)
def test_on_the_evaluator(family, check):
    gradients, _ = derived(family)
    assert gradients
    for gradient in gradients.values():
        check(gradient, function_of(gradient))


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", FAMILIES)
def test_compiled(family, check):
    gradients = list(derived(family)[0].values())
    package = built(gradients)
    for gradient in gradients:
        check(gradient, variant_function(gradient.programs[0], package))


@pytest.mark.parametrize(
    ("device", "names"), [("cpu", COMPILED), ("opencl", ON_OPENCL)], ids=["cpu", "opencl"]
)
def test_a_sample_compiled(check, device, names, monkeypatch):
    """The gradients of windows have tests of their own."""
    require_device(device)
    monkeypatch.setenv("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")
    gradients = [op for family in FAMILIES for name, op in derived(family)[0].items() if name in names]
    assert len(gradients) == len(names)
    package = built(gradients, devices=[device])
    for gradient in gradients:
        check(gradient, variant_function(gradient.programs[0], package, device))
