"""Autograd, custom ops, the compiler and the exporter, against the same formulas in plain torch."""

import shutil

import numpy as np
import pytest

import opkiln
from support import run_python, scaling_spec


def plain_blend(x, other, weight=2, gain=1.5):
    ranks = x.new_ones(x.shape[-1]).cumsum(0)
    y = gain * x * other * weight
    return y, (x**2 * ranks).sum(-1).expand(y.shape[:-1])


def plain_decay(state, x):
    old = state.clone()
    return state.copy_(0.5 * old * x), 2 * old


@pytest.fixture
def draw(torch):
    torch.manual_seed(0)
    return lambda *shapes, dtype=torch.float64: [torch.rand(s, dtype=dtype).requires_grad_() for s in shapes]


@pytest.fixture
def compiled(torch):
    torch.compiler.reset()
    return lambda function, **options: torch.compile(function, fullgraph=True, backend="aot_eager", **options)


@pytest.fixture
def agree(torch):
    """Holds two functions' results against each other, and the gradients of a loss of them."""

    def outcome(function, inputs):
        results = function(*inputs)
        results = tuple(results) if isinstance(results, tuple) else (results,)
        return results, torch.autograd.grad(sum(each.sin().sum() for each in results), inputs)

    return lambda ours, plain, inputs: torch.testing.assert_close(
        outcome(ours, inputs), outcome(plain, inputs)
    )


# ---- Autograd ----


def test_gradcheck(ops, torch, draw):
    assert torch.autograd.gradcheck(ops.blend, draw((2, 1, 3), (2, 3), (3,)))
    assert torch.autograd.gradcheck(ops.Blend(axis=0, gain=3), draw((3, 2, 2), (3, 2)))


def test_other_arguments_get_no_gradient(ops, torch, draw, agree):
    inputs = draw((2, 3), dtype=torch.float32)
    agree(lambda x: ops.times(3.0, x), lambda x: 3 * x, inputs)
    agree(lambda x: ops.times(x, np.float32([1, 2, 3])), lambda x: x * torch.tensor([1, 2, 3]), inputs)
    agree(lambda x: ops.lookup(x[0], [2, 2, 0]), lambda x: x[0, [2, 2, 0]], inputs)
    assert torch.equal(ops.largest(*inputs), inputs[0].argmax(-1))


def test_other_arguments_may_change_before_the_backward_pass(ops, torch):
    x, array, numbers = torch.ones(2, requires_grad=True), np.float32([1, 2]), [3, 4]
    y = ops.times(ops.times(x, array), numbers)
    array[0] = numbers[1] = 0
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [3, 8]


def test_gradients_need_not_have_memory(ops, torch, draw):
    inputs = tuple(draw((2, 3), (3,)))
    jacobians = [
        torch.autograd.functional.jacobian(blend, inputs, vectorize=True)
        for blend in (ops.blend, plain_blend)
    ]
    torch.testing.assert_close(*jacobians)
    assert not torch.autograd.grad(ops.blend(*inputs).y.sgn().sum(), inputs)[0].any()


def test_autograd_copies_and_fills_nothing(ops, torch, draw):
    x, other, weight = inputs = draw((64, 8), (64, 8), (8,))
    seed = torch.ones(64, 8, dtype=torch.float64)
    with torch.profiler.profile(record_shapes=True) as profile:
        torch.autograd.grad(ops.blend(x, other, weight).y, inputs, seed)
    touching = ("aten::copy_", "aten::clone", "aten::fill_", "aten::zero_", "aten::sum", "aten::add")
    assert [
        event.name for event in profile.events() if event.name in touching and event.input_shapes[0]
    ] == []


@pytest.mark.parametrize("is_compiled", [False, True])
def test_an_update_is_recorded(ops, torch, draw, agree, compiled, is_compiled):
    def twice(decay):
        return lambda state, x: tuple(decay(decay(state * 1, x)[0], x))

    ours = compiled(twice(ops.decay)) if is_compiled else twice(ops.decay)
    agree(ours, twice(plain_decay), draw((2, 3), (3,), dtype=torch.float32))


def test_a_hidden_update_happens_beside_a_gradient(ops, torch):
    state, x = torch.tensor([1.0, 2.0]), torch.tensor([3.0, 4.0], requires_grad=True)
    ops.tracked(state, x).sum().backward()
    assert (state.tolist(), x.grad.tolist(), state.requires_grad) == ([1.5, 4], [2, 4], False)
    with pytest.raises(RuntimeError, match="'state' requires a gradient, but it is updated"):
        ops.tracked(x * 1, state)


def test_no_gradient_is_dropped(ops, without_gradients, torch, draw, compiled):
    (x,) = draw((2,), dtype=torch.float32)
    for reason, call in [
        ("built without gradients", lambda: without_gradients.scale(x)),
        ("built without gradients", lambda: compiled(without_gradients.scale)(x)),
        ("data decides its size", lambda: ops.positives(x)),
        ("no call with out=", lambda: ops.times(x, x, out=torch.empty(2))),
        ("no bound call", lambda: ops.Times().bind(x, x)),
        ("it is a leaf", lambda: ops.decay(x, 1.0)),
        ("an attr gets none", lambda: ops.decay(torch.ones(2), 1.0, rate=x[0])),
        ("it is updated", lambda: torch.vmap(ops.tracked)(x[None] * 1, torch.ones(1, 2))),
    ]:
        with pytest.raises(RuntimeError, match=f"requires a gradient, but .*{reason}"):
            call()


def test_function_transforms(ops, torch, draw):
    inputs = [each.detach() for each in draw((5, 3), (2, 3), (3,))]

    def per_example(blend):
        gradient = torch.func.grad(lambda *each: blend(*each)[0].sin().sum(), argnums=(0, 2))
        return torch.func.vmap(gradient, in_dims=(0, None, None))(*inputs)

    torch.testing.assert_close(per_example(ops.blend), per_example(plain_blend))
    assert torch.func.vmap(ops.numbered)(torch.zeros(2, 2, dtype=torch.int32)).tolist() == [[0, 1], [0, 1]]


def test_vmap_of_an_update(ops, torch, draw, agree):
    def mapped(decay):
        return lambda state, x: tuple(torch.vmap(decay)(state * 1, x))

    agree(mapped(ops.decay), mapped(plain_decay), draw((2, 3), (2, 3), dtype=torch.float32))
    state = torch.ones(2, 1)
    torch.vmap(ops.decay)(state, torch.tensor([4.0, 6.0]))
    assert state.tolist() == [[2], [3]]


def test_vmap_over_nothing(ops, torch):
    assert torch.vmap(ops.lookup, (0, None))(torch.ones(0, 3), torch.tensor([1, 2])).shape == (0, 2)
    assert torch.vmap(ops.positives)(torch.ones(0, 3)).twice.shape == (0, 0, 2)


def test_a_tangent_is_never_dropped(ops, without_gradients, torch, compiled):
    x, custom_op, forward_ad = torch.ones(2), ops.Times.torch_op(), torch.autograd.forward_ad
    bound = ops.Times().bind(late := x.clone(), x)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, 3 * x)
        assert forward_ad.unpack_dual(custom_op(dual, dual, None)).tangent.tolist() == [6, 6]
        for reason, call in [
            ("built without gradients", lambda: without_gradients.scale(dual)),
            ("positives has no forward mode: data decides its size", lambda: ops.positives(dual)),
            ("it is updated", lambda: ops.tracked(dual, x)),
            ("no bound call", lambda: (late.copy_(dual), bound.run())),
        ]:
            with pytest.raises(RuntimeError, match=reason):
                call()
    with pytest.raises(RuntimeError, match="cannot differentiate an exported program"):
        torch.func.jvp(lambda a: custom_op(a, a, None), (x,), (x,))

    def inside_a_graph(x):
        outside = ops.times(x, x)
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(ops.times(forward_ad.make_dual(x, 3 * x), x)).tangent
        return ops.times(outside, tangent)

    assert compiled(inside_a_graph)(2 * x).tolist() == [48, 48]


# ---- Custom ops ----


def test_opcheck(ops, torch, draw):
    x, other, weight, d_total = draw((2, 3), (3,), (3,), (2,))
    state, row = (each.detach() for each in draw((4,), (4,), dtype=torch.float32))
    for operation, arguments in [
        (ops.Blend, (x, other, weight, None, -1, 1.5)),
        (ops.BlendGrad, (x.detach(), other.detach(), None, x.detach(), d_total.detach(), None, -1, 1.5, 0)),
        (ops.Decay, (state, row, None, 0.5)),
        (ops.Tracked, (state, row, None)),
        (ops.Windows, (row, None, None, 2, "minus")),
        (ops.Positives, (row - 0.5, None)),
    ]:
        torch.library.opcheck(operation.torch_op(), arguments)


def test_schemas_name_what_is_written(ops, torch):
    def written(operation):
        return [each.name for each in operation.torch_op()._schema.arguments if each.is_write]

    assert [written(each) for each in (ops.Blend, ops.Decay, ops.Tracked)] == [[], ["state"], ["state"]]


def test_builds_and_copies_coexist(
    load_spec, write_spec, without_gradients, torch, compiled, tmp_path, monkeypatch
):
    opkiln.build(write_spec(scaling_spec(2)), tmp_path / "first_copy")
    shutil.copytree(tmp_path / "first_copy", tmp_path / "second_copy")
    monkeypatch.syspath_prepend(tmp_path)
    packages = [
        without_gradients,
        load_spec(scaling_spec(3)),
        *map(__import__, ("first_copy", "second_copy")),
    ]
    results = compiled(lambda x: [package.scale(x) for package in packages])(torch.ones(1))
    assert torch.cat(results).tolist() == [2, 3, 2, 2]


# ---- Compiling and exporting ----


def test_compile(ops, draw, agree, compiled):
    held = ops.Blend(gain=2.0)

    def ours(x, other, weight):
        y, total = held(x, other, weight)
        return ops.Blend(axis=0)(y.T, [1.0, 2.0, 3.0], gain=4).y, total

    def plain(x, other, weight):
        y, total = plain_blend(x, other, weight, gain=2)
        return plain_blend(y, y.new_tensor([1, 2, 3]), gain=4)[0].T, total

    agree(compiled(ours), plain, draw((2, 3), (3,), (3,)))
    agree(compiled(ops.blend), plain_blend, draw((2, 3), (3,)))


def test_sizes_and_attrs_stay_symbolic(ops, torch, compiled):
    function = compiled(lambda x, stride: ops.windows(x, stride=stride, sign="minus") + 1, dynamic=True)
    function(torch.ones(12), 2)
    with torch.compiler.set_stance("fail_on_recompile"):
        x = torch.arange(20.0)
        torch.testing.assert_close(function(x, 3), 1 - x.unfold(0, 5, 3))
        with pytest.raises(ValueError, match=r"windows: 'x' .* no single whole N"):
            function(torch.ones(21), 3)


def test_compiled_updates_and_targets(ops, torch, compiled):
    def step(state, x, out):
        ops.tracked(state, x)
        ops.times(state, x.shape[0], out=out)
        return ops.decay(state, 4.0).new_state

    state, out = torch.tensor([1.0, 2.0]), torch.empty(2)
    assert compiled(step, dynamic=True)(state, torch.tensor([3.0, 4.0]), out) is state
    assert (state.tolist(), out.tolist()) == ([3, 8], [3, 8])


def test_data_may_decide_a_size(ops, torch, compiled):
    function = compiled(lambda x: (found := ops.positives(x)).y + found.twice.sum(1))
    assert function(torch.tensor([1.0, -1.0, 2.0])).tolist() == [3, 6]
    assert function(-torch.ones(3)).tolist() == []


def test_a_mistake_is_named_while_tracing(ops, torch, compiled):
    with pytest.raises(RuntimeError, match="times: 'b' must have dtype float32"):
        compiled(ops.times)(torch.ones(2), torch.ones(2).double())
    with pytest.raises(ValueError, match="does not broadcast"):
        ops.times(torch.ones(2, device="meta"), torch.ones(3, device="meta"))


@pytest.mark.parametrize("strict", [False, True])
def test_export(ops, torch, draw, agree, strict):
    class Model(torch.nn.Module):
        def forward(self, x, other):
            return tuple(ops.blend(x, other))

    shapes = {0: torch.export.Dim("rows"), 1: (width := torch.export.Dim("width"))}, {0: width}
    program = torch.export.export(Model(), tuple(draw((4, 3), (3,))), dynamic_shapes=shapes, strict=strict)
    assert ops.Blend.torch_op() in [node.target for node in program.graph.nodes]
    agree(program.module(), plain_blend, draw((5, 6), (6,)))


def test_an_exported_update_is_recorded(ops, torch, draw, agree):
    class Model(torch.nn.Module):
        def forward(self, state, x):
            return tuple(ops.decay(state * 1, x))

    program = torch.export.export(Model(), (torch.ones(3), torch.ones(3)))
    assert ops.Decay.torch_op() in [node.target for node in program.graph.nodes]
    agree(program.module(), lambda state, x: plain_decay(state * 1, x), draw(3, 3, dtype=torch.float32))


def test_a_tracer_of_real_tensors_sees_the_op(ops, torch):
    from torch.fx.experimental.proxy_tensor import make_fx

    traced = make_fx(lambda x: ops.times(x, x))(torch.ones(2))
    assert traced(torch.tensor([2.0, 3.0])).tolist() == [4, 9]
    with pytest.raises(TypeError, match=r"times: 'a' .* Proxy of torch\.fx"):
        torch.fx.symbolic_trace(lambda x: ops.times(x, x))


def test_the_first_call_may_be_compiled_and_torch_may_come_later(ops, torch):
    code = """
        import importlib, sys
        ops = importlib.import_module(sys.argv[1])
        ops.times([1], [2])
        assert not {"torch", "jax", "dask"} & set(sys.modules)
        import torch

        def step(state, x):
            return ops.lookup(x, ops.largest(ops.decay(state, x.detach()).new_state))

        state, x = torch.tensor([[4.0, 1.0], [1.0, 1.0]]), torch.tensor([1.0, 3.0], requires_grad=True)
        y = torch.compile(step, fullgraph=True)(state, x)
        y.backward(torch.tensor([5.0, 7.0]))
        print(y.tolist(), x.grad.tolist(), state.tolist())
    """
    printed = run_python(code, ops.__name__, env={"TORCHINDUCTOR_COMPILE_THREADS": "1"})
    assert printed == "[1.0, 3.0] [5.0, 7.0] [[2.0, 1.5], [0.5, 1.5]]"
