"""torch's tensors on the CPU, which take the same paths as those on CUDA."""

import numpy as np
import pytest

from support import require_module, run_python


@pytest.fixture(scope="module")
def torch():
    require_module("torch")
    import torch

    return torch


@pytest.fixture(params=["binding", "python"])
def call(request, ops, torch):
    """Calls an op by the name of its class: wholly in C where that can be done, or through `bind`."""
    ops.add(torch.ones(1), 1)
    if request.param == "python":
        return lambda name, *inputs, **keywords: getattr(ops, name)().bind(*inputs, **keywords).run()
    return lambda name, *inputs, **keywords: getattr(ops, name)()(*inputs, **keywords)


@pytest.mark.parametrize("rows", [0, 3, 20_000])
def test_results_are_tensors(call, torch, rows):
    whole = torch.rand(4, rows, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    for x in (whole.T, whole.T.contiguous(), whole[:, :1].T.expand(rows, 4)):
        y, mean = call("Center", x)
        torch.testing.assert_close(y, x - x.mean(-1, keepdim=True) + 0.5)
        torch.testing.assert_close(mean, x.mean(-1))
        assert y.stride() == torch.empty(rows, 4).stride()


def test_a_result_owns_its_memory_as_torchs_own_do(call, torch):
    assert call("Add", torch.ones(2), 1.0).resize_(1000)[:2].tolist() == [2, 2]
    assert call("Add", torch.ones(2, 0, 3), 1.0).stride() == torch.empty(2, 0, 3).stride()
    with torch.inference_mode():
        assert call("Add", torch.ones(2), 1.0).is_inference()


def test_plain_calls_run_no_python(ops, torch, monkeypatch):
    x = torch.nn.Parameter(torch.ones(3))
    ops.add(x.detach(), 1)
    monkeypatch.setattr(type(ops.Add._kernels), "_stage", None)
    with torch.no_grad():
        assert ops.add(x, 2.0, out=x, device="cpu") is x
        assert ops.add(x, x).tolist() == [6, 6, 6]


def test_other_arguments(call, torch):
    x = torch.arange(3.0)
    assert call("Add", [1, 2, 3], x).tolist() == [1, 3, 5]
    assert isinstance(call("Add", np.ones(3, ">f4"), x), torch.Tensor)
    assert call("Add", torch.tensor(1.0), 1).shape == ()
    assert call("Center", x.double().expand(2, 3), axis=0).mean.tolist() == [0, 1, 2]
    assert call("Widen", x.bfloat16()).tolist() == [1.5, 2.5, 3.5]
    assert call("Int", x, U="bfloat16").dtype == torch.bfloat16
    assert call("Positives", torch.tensor([3, 0, 5], dtype=torch.int32)).tolist() == [[3, 5], [-3, -5]]
    misaligned = torch.frombuffer(bytearray(b"." + x.numpy().tobytes()), dtype=torch.float32, offset=1)
    assert call("Add", misaligned, x).tolist() == [0, 2, 4]


def test_a_lazy_negation_is_honoured(call, torch):
    negated = torch.tensor([1 + 2j, 3 + 4j]).conj().imag
    assert call("Add", negated, negated).tolist() == [-4, -8]
    with pytest.raises(ValueError, match="must be writable"):
        call("Add", torch.ones(2), 1.0, out=negated)


def test_targets(call, torch):
    a = torch.arange(5.0)
    call("Add", a[:-1], a[:-1], out=a[1:])
    assert a.tolist() == [0, 0, 2, 4, 6]
    with pytest.raises(ValueError, match="overlaps itself"):
        call("Add", a, a, out=torch.zeros(1).expand(5))
    with pytest.raises(ValueError, match=r"must have shape \(5,\), but has shape \(4,\)"):
        call("Add", a, a, out=torch.zeros(4))


def test_autograd_notices_an_update(call, torch):
    weight, scale = torch.ones(3), torch.ones(3, requires_grad=True)
    loss = (weight * scale).sum()
    assert call("Step", weight, torch.zeros(3), torch.ones(3)).new_weight is weight
    assert weight.tolist() == [0.5] * 3
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_gradient_is_never_dropped(call, torch):
    x, tracked = torch.ones(2), torch.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="add: 'b' requires a gradient"):
        call("Add", x, tracked)
    with pytest.raises(RuntimeError, match="add: 'out' requires a gradient"):
        call("Add", x, x, out=tracked)
    forward = torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(RuntimeError, match="add: 'a' requires a gradient"):
        call("Add", torch._make_dual(x, x, level=0), x)


def test_refusals(ops, call, torch):
    x = torch.ones(2)
    for kind, message, other in [
        (TypeError, "'b' must have dtype float32 to match 'a', but has float64", x.double()),
        (TypeError, "but has complex64", x.cfloat().conj()),
        (TypeError, "'b' must be a dense tensor", x.to_sparse()),
        (TypeError, "but holds a torch Tensor", [x, x]),
        (RuntimeError, "but is on meta", x.to("meta")),
    ]:
        with pytest.raises(kind, match=message):
            call("Add", x, other)
    with pytest.raises(TypeError, match="'b' must be a dense tensor"):
        ops.Add().bind(x, torch._efficientzerotensor(2))
    with pytest.raises(MemoryError, match="add: not enough memory"):
        call("Add", x[:1].expand(2**58), 1.0)


def test_a_context_notices_that_a_tensor_has_moved(ops, torch):
    x = torch.ones(2)
    context = ops.Add().bind(x, x)
    x += 1
    assert context.run().tolist() == [4, 4] and context.inputs[0] is x
    x.resize_(1000)
    with pytest.raises(ValueError, match="add: 'a' must keep its memory and shape"):
        context.run()


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.t_(),
        lambda x: x.resize_(4),
        lambda x: x.set_(x.clone()),
        lambda x: x.as_strided_((2, 2), (0, 1)),
        lambda x: setattr(x, "data", x.view(x.int().dtype)),
    ],
)
@pytest.mark.parametrize("role", ["input", "out", "result"])
def test_a_bound_tensor_must_keep_its_layout(ops, torch, change, role):
    x, out = torch.arange(4.0).reshape(2, 2), torch.empty(2, 2) if role == "out" else None
    context = ops.Add().bind(x, 1, out=out)
    y = context.run()
    change(x if role == "input" else y)
    with pytest.raises(ValueError, match="must keep its memory and shape"):
        context.run()


def test_no_framework_is_imported(built):
    code = "import sys, kiln; kiln.add([1], [2]); print({'torch', 'cupy', 'jax'} & set(sys.modules))"
    assert run_python(code, cwd=built) == "set()"
