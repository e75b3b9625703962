"""Calls under `torch.autocast`, against torch's own ops on tensors that are cast by hand."""

from pathlib import Path

import pytest

import opkiln
from support import quick_compiler, runtime_module


@pytest.fixture(scope="module")
def mixed(torch):
    with quick_compiler():
        return opkiln.load(Path(__file__).with_name("mixed_precision.yaml"), gradients=True)


@pytest.fixture
def operands(torch):
    """Small integers over 4, whose products and sums bfloat16 holds exactly."""
    generator = torch.Generator().manual_seed(0)
    return [torch.randint(-3, 4, shape, generator=generator) / 4 for shape in ((3, 5), (2, 5), (2,))]


def assert_same(torch, found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_a_contraction_runs_in_the_autocast_dtype(mixed, torch):
    x, weight = torch.full((1, 1), 1 + 2**-10), torch.ones(1, 1)
    with torch.autocast("cpu"):
        assert_same(torch, mixed.first(x, weight), torch.ones(1, 1, dtype=torch.bfloat16))
        assert mixed.First()(x, weight.bfloat16(), [0.5]).tolist() == [[1.5]]
        assert mixed.sixth(x, weight).dtype == torch.bfloat16
        assert mixed.first(x.double(), weight).dtype == torch.float64
        assert mixed.first(x.numpy(), weight.numpy()).dtype == "float32"
        with torch.autocast("cpu", enabled=False):
            assert_same(torch, mixed.first(x, weight), x)
    with torch.autocast("cpu", torch.float16):  # it has no such kernel
        assert_same(torch, mixed.first(x, weight.half()), x)


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ("bfloat16", "float32", "float32"),
        ("float32", "float32", "float32"),
        ("bfloat16", "bfloat16", "bfloat16"),
        ("float16", "float16", "float16"),
        ("float16", "bfloat16", "float32"),
    ],
)
def test_any_other_op_runs_in_the_widest_dtype(mixed, torch, a, b, result):
    a, b, result = (getattr(torch, name) for name in (a, b, result))
    with torch.autocast("cpu"):
        y = mixed.second(torch.tensor([1.5], dtype=a), torch.tensor([3], dtype=b))
    assert_same(torch, y, torch.tensor([4.5], dtype=result))


@pytest.mark.parametrize(
    ("rule", "given", "available", "chosen"),
    [
        ("widest", {"bfloat16"}, ("float64", "float32"), "float32"),
        ("widest", {"float32", "float16"}, ("float16", "float64"), "float16"),
        ("widest", {"float32", "bfloat16"}, ("float16", "bfloat16"), "bfloat16"),
        ("widest", {"float32"}, ("bfloat16",), "bfloat16"),
        ("widest", {"float32"}, ("float16",), None),
        ("widest", {"bfloat16"}, ("int32",), None),
        ("lower", {"float64", "float32"}, ("float32", "bfloat16"), None),
        ("float32", {"bfloat16"}, ("bfloat16", "float64"), "bfloat16"),
    ],
)
def test_an_op_that_lacks_the_dtype(mixed, rule, given, available, chosen):
    choose = runtime_module(mixed, "torch_autocast").chosen_dtype
    assert choose(rule, frozenset(given), available, "bfloat16") == chosen


def test_fixed_dtypes_and_the_specs_own_rule(mixed, without_gradients, torch):
    x = torch.ones(2, dtype=torch.bfloat16)
    with torch.autocast("cpu"):
        assert_same(torch, without_gradients.scale(x), torch.full((2,), 2.0))
        assert_same(torch, mixed.third(x), torch.full((2,), 3.0))
        with pytest.raises(TypeError, match="'x' must have dtype float32, but has bfloat16"):
            mixed.fourth(x)
        with pytest.raises(TypeError, match="'b' must have dtype bfloat16 to match 'a', but has int64"):
            mixed.second(x, x.long())


def test_nothing_is_cast_outside_autocast(mixed, operands, torch):
    x, weight, _ = operands
    for op in (mixed.first, mixed.second):
        with pytest.raises(TypeError, match="never cast silently"):
            op(x.bfloat16(), weight)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_what_is_written_is_never_cast(mixed, torch, is_compiled):
    def step(state, x, out):
        with torch.autocast("cpu"):
            return mixed.fifth(state, x.bfloat16()), mixed.first(state, x.bfloat16(), out=out)

    state, out = torch.full((1, 1), 2**-12), torch.empty(1, 1)
    step = torch.compile(step, fullgraph=True, backend="aot_eager") if is_compiled else step
    step(state, torch.ones(1, 1), out)
    assert state.item() == out.item() == 1 + 2**-12


def test_bound_calls_and_gradient_ops_cast_nothing(mixed, operands, torch):
    x, weight, bias = operands
    with torch.autocast("cpu"):
        assert mixed.First().bind(x, weight).run().dtype == torch.float32
        assert mixed.first_grad(x, weight, bias, torch.ones(3, 2)).d_x.dtype == torch.float32


def model(torch, linear, multiply):
    def loss(x, weight, bias):
        with torch.autocast("cpu"):
            hidden = linear(x, weight, bias)
            return hidden, multiply(hidden, bias)

    return loss


@pytest.mark.parametrize("mode", ["eager", "aot_eager", "export", "func"])
def test_results_and_gradients_are_torchs(mixed, operands, torch, mode):
    def outcome(function):
        inputs = [each.clone().requires_grad_() for each in (operands[0].bfloat16(), *operands[1:])]
        if mode == "func":
            mapped = torch.vmap(function, (0, None, None))
            results, pull_back = torch.func.vjp(mapped, *inputs)
            return results, pull_back(tuple(map(torch.ones_like, results)))
        if mode == "aot_eager":
            function = torch.compile(function, fullgraph=True, backend=mode)
        elif mode == "export":
            module = type("Model", (torch.nn.Module,), {"forward": staticmethod(function)})()
            function = torch.export.export(module, tuple(inputs)).module()
        results = function(*inputs)
        return results, torch.autograd.grad(results, inputs, tuple(map(torch.ones_like, results)))

    results, gradients = outcome(model(torch, mixed.first, mixed.second))
    assert [each.dtype for each in results] == [torch.bfloat16, torch.float32]
    assert [each.dtype for each in gradients] == [torch.bfloat16, torch.float32, torch.float32]
    inputs = [each.clone().requires_grad_() for each in (operands[0].bfloat16(), *operands[1:])]
    expected = model(torch, torch.nn.functional.linear, torch.mul)(*inputs)
    assert_same(torch, results, expected)
    assert_same(torch, gradients, torch.autograd.grad(sum(each.sum() for each in expected), inputs))


def test_a_backward_pass_under_autocast_keeps_the_forward_dtype(mixed, torch):
    x, weight = torch.ones(1, 1, requires_grad=True), torch.full((1, 1), 1 + 2**-12)
    y = mixed.first(x, weight)
    with torch.autocast("cpu"):
        y.backward()
    assert_same(torch, x.grad, weight)


@pytest.mark.exhaustive
def test_forward_mode_and_second_derivatives(mixed, operands, torch):
    x, weight, _ = operands

    def derivatives(linear, multiply):
        def loss(x):
            with torch.autocast("cpu"):
                return multiply(y := linear(x, weight), y.float()).sum()

        return torch.func.jvp(loss, (x,), (torch.ones_like(x),)), torch.func.hessian(loss)(x)

    expected = derivatives(torch.nn.functional.linear, torch.mul)
    assert_same(torch, derivatives(mixed.first, mixed.second), expected)


def test_compiled_code_follows_the_callers_autocast(mixed, operands, torch):
    compiled = torch.compile(lambda *inputs: mixed.first(*inputs), fullgraph=True, backend="aot_eager")
    custom_op = mixed.First.torch_op()
    for call in (compiled, lambda *inputs: custom_op(*inputs, None, -1)):
        assert call(*operands).dtype == torch.float32
        with torch.autocast("cpu"):
            assert_same(torch, call(*operands), torch.nn.functional.linear(*operands))


def test_each_device_has_its_own_autocast(mixed, torch):
    """`torch.autocast("cuda")` switches itself off without a GPU, so this sets its state directly."""
    dtype = torch.get_autocast_dtype("cuda")
    with torch._subclasses.FakeTensorMode():
        on_host, on_gpu = torch.empty(2, 2), torch.empty(2, 2, device="cuda")
        with torch.autocast("cpu"):
            assert mixed.first(on_gpu, on_gpu).dtype == torch.float32
        try:
            torch.set_autocast_enabled("cuda", True)
            torch.set_autocast_dtype("cuda", torch.bfloat16)
            assert mixed.first(on_host, on_host).dtype == torch.float32
            for y in (mixed.first(on_gpu, on_gpu), mixed.First.torch_op()(on_gpu, on_gpu, None, None, -1)):
                assert (y.dtype, y.device.type) == (torch.bfloat16, "cuda")
            assert (
                mixed.second(torch.empty(2, device="cuda", dtype=torch.half), on_gpu).dtype == torch.float32
            )
        finally:
            torch.set_autocast_enabled("cuda", False)
            torch.set_autocast_dtype("cuda", dtype)
