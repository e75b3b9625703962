"""For each differentiable op of the standard library: inputs, attrs, and the op as torch would write it."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F

from philox import uniform

_random = np.random.default_rng(7)


@dataclass
class Case:
    op: str
    inputs: dict
    function: object
    attrs: dict = field(default_factory=dict)


def normal(*shape):
    return _random.standard_normal(shape)


def positive(*shape):
    return _random.uniform(0.5, 2, shape)


def integers(*values, dtype=np.int64):
    return np.array(values, dtype)


def unary(op, function, make=normal, **attrs):
    return Case(op, {"x": make(3, 19)}, function, attrs)


def binary(op, function, make=normal):
    return Case(op, {"a": make(2, 19), "b": make(19)}, function)


def on_pairs(function):
    """A case holds a complex tensor as a program does."""
    return lambda x: torch.view_as_real(function(torch.view_as_complex(x)))


def with_zeros(*shape):
    return np.where(_random.random(shape) < 0.3, 0, normal(*shape))


def coarse(*shape):
    """Has ties."""
    return np.round(normal(*shape))


def convolution(op, weight, groups=1, **attrs):
    inputs = {"x": normal(2, weight[1] * groups, 7, 6), "weight": normal(*weight), "bias": normal(weight[0])}
    options = attrs.get("stride", 1), attrs.get("pad", 0), attrs.get("dilation", 1), groups
    named = {"groups": groups} if op == "grouped_conv2d" else {}
    return Case(op, inputs, lambda x, weight, bias: F.conv2d(x, weight, bias, *options), attrs | named)


def pooled(op, mode, **more):
    inputs = {
        "table": normal(5, 9),
        "indices": integers(4, 1, 1, 0, 4, 2),
        "lengths": integers(2, 0, 4, dtype=np.int32),
    }

    def bag(table, indices, lengths, weights=None):
        return F.embedding_bag(
            indices, table, lengths.cumsum(0) - lengths, mode=mode, per_sample_weights=weights
        )

    return Case(op, inputs | more, bag)


def attention(causal, keys):
    inputs = {
        "query": normal(2, 5, 4),
        "key": normal(2, keys, 4),
        "value": normal(keys, 3),
        "mask": normal(5, keys),
    }

    def function(query, key, value, mask):
        hidden = torch.ones(5, keys, dtype=bool).triu(1) & causal
        return F.scaled_dot_product_attention(
            query, key, value.expand(2, -1, -1), mask.masked_fill(hidden, -math.inf)
        )

    return Case("attention", inputs, function, {"causal": causal})


def rotary(pairing):
    def function(x, cosine, sine):
        parts = x.chunk(2, -1) if pairing == "halves" else (x[..., ::2], x[..., 1::2])
        turned = torch.view_as_real(torch.complex(*parts) * torch.complex(cosine, sine))
        return (turned.transpose(-1, -2) if pairing == "halves" else turned).flatten(-2)

    inputs = {"x": normal(2, 3, 10), "cosine": normal(3, 5), "sine": normal(3, 5)}
    return Case("rotary_embedding", inputs, function, {"pairing": pairing})


def lstm(x, weight_ih, weight_hh, bias, h0, c0):
    weights = [weight_ih, weight_hh, bias, torch.zeros_like(bias)]
    y, h, c = torch.lstm(x, (h0[None], c0[None]), weights, True, 1, 0.0, False, False, True)
    return y, h[0], c[0]


def selective_scan(x, delta, a, b, c, skip, initial):
    state, outputs = initial, []
    for t in range(x.shape[1]):
        state = (delta[:, t, :, None] * a).exp() * state + (delta * x)[:, t, :, None] * b[:, t, None]
        outputs.append(torch.einsum("bdn,bn->bd", state, c[:, t]))
    return torch.stack(outputs, 1) + skip * x, state


def gravity(position, mass):
    offsets = position[None] - position[:, None]
    pulls = mass[:, None] * mass * (offsets.square().sum(-1) + 0.01) ** -1.5
    return (pulls[..., None] * offsets).sum(1)


def heat_step(u):
    stencil = torch.tensor([[0, 0.1, 0], [0.1, 0.6, 0.1], [0, 0.1, 0]], dtype=u.dtype)
    return F.conv2d(u[None], stencil[None, None])[0]


def adam(weight, m, v, grad, decay=0.0):
    m, v = torch.lerp(grad, m, 0.9), torch.lerp(grad * grad, v, 0.999)
    return weight * (1 - 0.1 * decay) - 0.1 * (m / (1 - 0.9**3)) / ((v / (1 - 0.999**3)).sqrt() + 1e-8), m, v


def sparse_adam(weight, m, v, indices, grad):
    weight, m, v = list(weight), list(m), list(v)
    for row, g in zip(indices.tolist(), grad, strict=True):
        m[row], v[row] = torch.lerp(g, m[row], 0.9), torch.lerp(g * g, v[row], 0.999)
        weight[row] = weight[row] - 0.1 * math.sqrt(1 - 0.999**3) / (1 - 0.9**3) * m[row] / (
            v[row].sqrt() + 1e-8
        )
    return torch.stack(weight), torch.stack(m), torch.stack(v)


def ftrl(weight, squares, linear, grad):
    new_squares = squares + grad.square()
    linear = linear + grad - (new_squares.sqrt() - squares.sqrt()) / 0.1 * weight
    return -F.softshrink(linear, 0.7) / ((1 + new_squares.sqrt()) / 0.1 + 0.2), new_squares, linear


def sgd(weight, velocity, grad):
    grad = grad + 0.01 * weight
    velocity = 0.9 * velocity + grad
    return weight - 0.1 * (grad + 0.9 * velocity), velocity


def batch_norm(x, mean, variance, gamma, beta):
    return ((x.movedim(1, -1) - mean) / (variance + 1e-5).sqrt() * gamma + beta).movedim(-1, 1)


def dropout(x):
    kept = torch.tensor(uniform(5, np.arange(x.numel())) >= 0.25).reshape(x.shape)
    return x * kept / 0.75


def moments(**more):
    return {"weight": normal(4, 9), "m": normal(4, 9), "v": positive(4, 9), "grad": normal(4, 9)} | more


def scattered():
    return {"table": normal(4, 9), "indices": integers(3, 0, 3, 3, 1), "rows": normal(5, 9)}


_points = normal(4, 5)
_step = {"lr": 0.1, "step": 3}

CASES = [
    unary("absolute", torch.abs, with_zeros),
    unary("ceil", torch.ceil),
    unary("floor", torch.floor),
    unary("cast", lambda x: x * 1),
    unary("exp", torch.exp),
    unary("log", torch.log, positive),
    unary("sqrt", torch.sqrt, positive),
    unary("negative", torch.neg),
    unary("elu", lambda x: F.elu(x, 0.5), with_zeros, alpha=0.5),
    unary("gelu", lambda x: F.gelu(x), approximate="none"),
    unary("gelu", lambda x: F.gelu(x, approximate="tanh"), approximate="tanh"),
    unary("hard_swish", lambda x: F.hardswish(x), lambda *shape: 3 * normal(*shape)),
    unary("leaky_relu", lambda x: F.leaky_relu(x), with_zeros),
    unary("relu", torch.relu, with_zeros),
    unary("sigmoid", torch.sigmoid),
    unary("silu", lambda x: F.silu(x)),
    unary("softplus", lambda x: F.softplus(x, 2), with_zeros, beta=2.0),
    unary("tanh", torch.tanh),
    unary("softmax", lambda x: x.softmax(-1), coarse),
    unary("log_softmax", lambda x: x.log_softmax(-1), coarse),
    unary(
        "l2_normalize",
        lambda x: F.normalize(x, dim=-1, eps=0.5),
        lambda *s: normal(*s) * [[1], [0], [0.01]],
        eps=0.5,
    ),
    unary("cumsum", lambda x: x.cumsum(-1)),
    unary("reduce_sum", lambda x: x.sum(-1)),
    unary("reduce_mean", lambda x: x.mean(-1)),
    unary("reduce_max", lambda x: x.max(-1).values, coarse),
    unary("reduce_min", lambda x: x.min(-1).values, coarse),
    Case("reduce_prod", {"x": np.array([[2, 3, 0.5], [2, 0, 3], [0, 2, 0]])}, lambda x: x.prod(-1)),
    unary("sort", lambda x: x.sort(stable=True).values),
    unary("top_k", lambda x: x.topk(3).values, k=3),
    unary("dropout", dropout, p=0.25, seed=5),
    binary("add", torch.add),
    binary("subtract", torch.sub),
    binary("multiply", torch.mul),
    binary("divide", torch.div, positive),
    binary("floor_divide", lambda a, b: a.div(b, rounding_mode="floor")),
    binary("remainder", torch.remainder),
    binary("maximum", torch.maximum, coarse),
    binary("minimum", torch.minimum, coarse),
    binary("power", torch.pow, positive),
    Case("power", {"a": np.array([0.0, 0, 0, 2]), "b": np.array([0.0, 1, 2, 0])}, torch.pow),
    Case("clip", {"x": coarse(3, 19), "low": -np.ones(19), "high": np.ones(1)}, torch.clamp),
    Case("where", {"condition": normal(19) > 0, "a": normal(2, 19), "b": normal(19)}, torch.where),
    Case("saxpy", {"x": normal(19), "y": normal(19)}, lambda x, y: torch.add(y, x, alpha=2)),
    Case("bias_gelu", {"x": normal(2, 35, 19), "bias": normal(19)}, lambda x, bias: F.gelu(x + bias)),
    Case(
        "layer_norm",
        {"x": normal(3, 19), "gamma": normal(19), "beta": normal(19)},
        lambda x, *w: F.layer_norm(x, [19], *w),
    ),
    Case(
        "add_layer_norm",
        {"x": normal(5, 1, 19), "residual": normal(5, 9, 19), "gamma": normal(19), "beta": normal(19)},
        lambda x, residual, *weights: F.layer_norm(x + residual, [19], *weights),
    ),
    Case(
        "rms_norm",
        {"x": normal(3, 19), "gamma": normal(19)},
        lambda x, gamma: F.rms_norm(x, [19], gamma, 1e-6),
    ),
    Case(
        "batch_norm",
        {
            "x": normal(2, 3, 4, 5),
            "mean": normal(3),
            "variance": positive(3),
            "gamma": normal(3),
            "beta": normal(3),
        },
        batch_norm,
    ),
    Case(
        "local_response_norm",
        {"x": normal(2, 7, 2, 3)},
        lambda x: F.local_response_norm(x, 4, 0.5),
        {"size": 4, "alpha": 0.5},
    ),
    Case(
        "cross_entropy",
        {"logits": normal(4, 9), "labels": integers(8, -100, 0, 3)},
        lambda logits, labels: F.cross_entropy(logits, labels, reduction="none", label_smoothing=0.1),
        {"label_smoothing": 0.1},
    ),
    Case(
        "linear_ce",
        {"x": normal(4, 5), "weight": normal(9, 5), "label": integers(8, -100, 0, 3)},
        lambda x, weight, label: F.cross_entropy(x @ weight.T, label, reduction="none"),
    ),
    Case("matmul", {"a": normal(2, 7, 19), "b": normal(19, 9)}, torch.matmul),
    Case("fully_connected", {"x": normal(2, 7, 19), "weight": normal(9, 19), "bias": normal(9)}, F.linear),
    Case("pairwise_distance", {"a": _points, "b": np.concatenate([_points[:2], normal(3, 5)])}, torch.cdist),
    convolution("conv2d", (4, 3, 3, 2)),
    convolution("conv2d", (4, 3, 3, 2), stride=2, pad=2),
    convolution("depthwise_conv2d", (3, 1, 3, 2), groups=3, stride=2, pad=1, dilation=2),
    convolution("grouped_conv2d", (6, 2, 2, 3), groups=2, stride=3, pad=1, dilation=2),
    Case(
        "max_pool2d",
        {"x": coarse(2, 2, 7, 6)},
        lambda x: F.max_pool2d(x, 3, 2, 1),
        {"kernel": 3, "stride": 2, "pad": 1},
    ),
    Case(
        "average_pool2d",
        {"x": normal(2, 2, 7, 6)},
        lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        {"kernel": 3, "stride": 2, "pad": 1, "count_include_pad": False},
    ),
    Case("global_average_pool", {"x": normal(2, 3, 4, 5)}, lambda x: x.mean((2, 3))),
    attention(causal=False, keys=7),
    attention(causal=True, keys=5),
    rotary("halves"),
    rotary("adjacent"),
    Case(
        "lstm",
        {"x": normal(2, 3, 3), "weight_ih": normal(8, 3), "weight_hh": normal(8, 2), "bias": normal(8)}
        | {"h0": normal(2, 2), "c0": normal(2, 2)},
        lstm,
    ),
    Case(
        "selective_scan",
        {"x": normal(2, 3, 2), "delta": positive(2, 3, 2), "a": -positive(2, 3), "b": normal(2, 3, 3)}
        | {"c": normal(2, 3, 3), "skip": normal(2), "initial": normal(2, 2, 3)},
        selective_scan,
    ),
    Case(
        "gather",
        {"table": normal(4, 9), "indices": integers([3, 0], [3, 3])},
        lambda table, indices: table[indices],
    ),
    Case("scatter_add", scattered(), lambda table, indices, rows: table.index_add(0, indices, rows)),
    Case(
        "scatter_max",
        scattered(),
        lambda table, indices, rows: table.scatter_reduce(0, indices[:, None].expand(5, 9), rows, "amax"),
    ),
    Case(
        "bincount",
        {"labels": integers(3, 0, 3, 1), "weights": normal(4)},
        lambda labels, weights: weights.new_zeros(5).index_add(0, labels, weights),
        {"bins": 5},
    ),
    Case(
        "csr_matvec",
        {"data": normal(4), "indices": integers(2, 0, 2, 1), "indptr": integers(0, 2, 2, 4), "x": normal(3)},
        lambda data, indices, indptr, x: (
            x.new_zeros(3, 3).index_put((torch.repeat_interleave(indptr.diff()), indices), data) @ x
        ),
    ),
    pooled("sparse_lengths_sum", "sum"),
    pooled("sparse_lengths_mean", "mean"),
    pooled("sparse_lengths_weighted_sum", "sum", weights=normal(6)),
    Case(
        "dequantize_int8",
        {
            "q": integers(-128, 5, 127, dtype=np.int8),
            "scale": positive(1),
            "zero_point": integers(3, dtype=np.int8),
        },
        lambda q, scale, zero_point: (q.int() - zero_point) * scale,
    ),
    Case("gravity", {"position": normal(5, 3), "mass": positive(5)}, gravity, {"softening": 0.1}),
    Case("fft", {"x": normal(2, 8, 2)}, on_pairs(torch.fft.fft)),
    Case("fft", {"x": normal(2, 5, 2)}, on_pairs(torch.fft.ifft), {"inverse": True}),
    Case("heat_step", {"u": normal(5, 19)}, heat_step),
    Case(
        "fed_avg",
        {"weights": normal(3, 19), "data_size": positive(3)},
        lambda weights, sizes: sizes @ weights / sizes.sum(),
    ),
    Case(
        "fed_avg_add",
        {"total": normal(19), "total_size": positive(), "weights": normal(19), "data_size": positive()},
        lambda total, total_size, weights, size: (total.addcmul(weights, size), total_size + size),
    ),
    Case("fed_avg_finish", {"total": normal(19), "total_size": positive()}, torch.div),
    Case(
        "accumulate_gradient",
        {"total": normal(19), "grad": normal(19)},
        lambda a, b: a.add(b, alpha=3),
        {"scale": 3.0},
    ),
    Case("adam", moments(), adam, _step),
    Case("adamw", moments(), lambda *tensors: adam(*tensors, decay=0.01), _step),
    Case(
        "sparse_adam",
        {
            "weight": normal(3, 4),
            "m": normal(3, 4),
            "v": positive(3, 4),
            "indices": integers(2, 0, 2),
            "grad": normal(3, 4),
        },
        sparse_adam,
        _step,
    ),
    Case(
        "ftrl",
        {"weight": normal(19) / 9, "squares": positive(19), "linear": normal(19), "grad": normal(19)},
        ftrl,
        {"l1": 0.7, "l2": 0.2},
    ),
    Case(
        "momentum",
        {"weight": normal(19), "velocity": normal(19), "grad": normal(19)},
        lambda weight, velocity, grad: (weight - 1e-3 * (new := grad.add(velocity, alpha=0.9)), new),
    ),
    Case(
        "sgd",
        {"weight": normal(19), "velocity": normal(19), "grad": normal(19)},
        sgd,
        {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.01, "nesterov": True},
    ),
]


def assert_agrees(case, gradient, function, **options):
    """`function` runs `gradient`, an op with one variant for each choice."""
    tensors = gradient.programs[0].tensors
    inputs = {
        name: np.asarray(array).astype(tensors[name].dtype.value) for name, array in case.inputs.items()
    }
    leaves = {
        name: torch.tensor(array, dtype=torch.float64, requires_grad=True)
        if array.dtype.kind == "f"
        else torch.tensor(array)
        for name, array in inputs.items()
    }
    outputs = case.function(*leaves.values())
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    random = np.random.default_rng(0)
    seeds = {
        port.name: np.asarray(random.standard_normal(output.shape), tensors[port.name].dtype.value)
        for port, output in zip(gradient.signature.inputs[len(inputs) :], outputs, strict=True)
    }
    torch.autograd.backward(outputs, [torch.tensor(seed, dtype=torch.float64) for seed in seeds.values()])

    results = function(**inputs, **seeds, **case.attrs, **options)
    assert [port.name for port in gradient.signature.outputs] == [
        f"d_{n}" for n, t in leaves.items() if t.requires_grad
    ]
    for port, result in zip(gradient.signature.outputs, results, strict=True):
        expected = leaves[port.name.removeprefix("d_")].grad
        actual = torch.tensor(np.asarray(result), dtype=torch.float64).sum_to_size(expected.shape)
        tolerance = 2e-5 * max(float(expected.abs().max()), 0.1)
        torch.testing.assert_close(
            actual, expected, rtol=1e-5, atol=tolerance, msg=lambda m, p=port: f"{p.name}: {m}"
        )
