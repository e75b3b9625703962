"""RNN, GRU and LSTM. Each direction is one generated op, with the batch as its `...`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Tensor, constant
from opkiln.onnx.errors import Unsupported
from opkiln.onnx.operators.axes import chosen
from opkiln.onnx.operators.elementwise import apply
from opkiln.onnx.operators.linear import matmul
from opkiln.onnx.operators.registry import maps

_ACTIVATIONS = {"Sigmoid": "sigmoid({})", "Tanh": "tanh({})", "Relu": "max({}, 0)"}

Activation = Callable[[str], str]


@dataclass(frozen=True)
class _Cell:
    """`step` gives the statements of one time step, which update the states."""

    gates: int
    states: tuple[str, ...]
    activations: tuple[str, ...]
    step: Callable[..., list[str]]


def _recurrence(gate: str, state: str = "h[..., k]") -> str:
    return f"recurrent_bias[{gate}] + sum(recurrent[{gate}, k] * {state} for k in range(H))"


def _gates(count: int) -> list[str]:
    length = f"{count} * H" if count > 1 else "H"
    return [f"for g in range({length}):", f"    gate[..., g] = x[..., t, g] + {_recurrence('g')}"]


def _rnn_step(f: Activation) -> list[str]:
    return [*_gates(1), "for j in range(H):", f"    h[..., j] = {f('gate[..., j]')}"]


def _gru_step(f: Activation, g: Activation, *, linear_before_reset: int) -> list[str]:
    if linear_before_reset:
        memory = f"{f('gate[..., H + j]')} * ({_recurrence('2 * H + j')})"
    else:
        memory = _recurrence("2 * H + j", f"{f('gate[..., H + k]')} * h[..., k]")
    return [
        *_gates(2),
        "for j in range(H):",
        f"    gate[..., 2 * H + j] = x[..., t, 2 * H + j] + {memory}",
        "for j in range(H):",
        f"    keep = {f('gate[..., j]')}",
        f"    h[..., j] = (1 - keep) * {g('gate[..., 2 * H + j]')} + keep * h[..., j]",
    ]


def _lstm_step(f: Activation, g: Activation, h: Activation, *, has_peepholes: bool) -> list[str]:
    def opened(offset: str) -> str:
        return f(f"gate[..., {offset}]" + f" + peephole[{offset}] * c[..., j]" * has_peepholes)

    return [
        *_gates(4),
        "for j in range(H):",
        f"    admit, forget = {opened('j')}, {opened('2 * H + j')}",
        f"    c[..., j] = forget * c[..., j] + admit * {g('gate[..., 3 * H + j]')}",
        f"    h[..., j] = {opened('H + j')} * {h('c[..., j]')}",
    ]


def _direction(
    g: Builder, name: str, cell: _Cell, step: list[str], inputs: dict[str, Tensor | None], is_backward: bool
) -> list[Tensor]:
    """`x` holds the input's term of each gate, which depends on no earlier step."""
    gates = f"{cell.gates} * H" if cell.gates > 1 else "H"
    shapes = {
        "recurrent": f"{gates}, H",
        "x": f"..., Steps, {gates}",
        "recurrent_bias": gates,
        "length": "...",
    }
    shapes |= {"peephole": "3 * H"} | {f"{state}0": "..., H" for state in cell.states}
    x, recurrent = inputs["x"], inputs["recurrent"]
    assert x is not None and recurrent is not None
    steps = "length[...]" if inputs["length"] else "Steps"
    # As in ONNX Runtime, an empty sequence ends in zeros, and not in its initial state.
    start = "{}0[..., j]" + " if length[...] > 0 else 0" * bool(inputs["length"])
    lines = [f"{s}[..., j] = {start.format(s) if inputs[f'{s}0'] else 0}" for s in cell.states]
    lines.append(f"for t in range({steps} - 1, -1, -1):" if is_backward else f"for t in range({steps}):")
    lines += [f"    {line}" for line in (*step, "    y[..., t, j] = h[..., j]")]
    return g.generate(
        name,
        f"The steps of a {'backward' if is_backward else 'forward'} {name.upper()}, on projected inputs.",
        {port: (inputs.get(port), shape) for port, shape in shapes.items()},
        {"y": (x.dtype, "..., Steps, H")} | dict.fromkeys(cell.states, (x.dtype, "..., H")),
        "\n".join(lines),
        workspaces={"gate": (x.dtype, f"..., {gates}")},
        requires=["0 <= length[...] <= Steps"] if inputs["length"] else [],
    )


def _network(
    g: Builder,
    name: str,
    cell: _Cell,
    inputs: Sequence[Tensor | None],
    direction: str,
    layout: int,
    hidden_size: int | None,
    activations: list[str] | None,
) -> list[Tensor]:
    x, weight, recurrent, bias, length, h0, c0, peephole = (*inputs, *[None] * 5)[:8]
    assert x is not None and weight is not None and recurrent is not None
    backwards = chosen(
        "direction", direction, {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    )
    hidden, count = g.same(recurrent.shape[2], hidden_size or recurrent.shape[2]), len(cell.activations)
    g.same(weight.shape[0], len(backwards))
    names = activations or list(cell.activations) * len(backwards)
    if len(names) < count * len(backwards):
        raise Unsupported(f"it needs {count * len(backwards)} activations")
    functions = [chosen("activations", each, _ACTIVATIONS).format for each in names]
    x, width = x if layout else g.transpose(x, (1, 0, 2)), hidden * cell.gates
    bias = bias or g.broadcast(constant(0, x.dtype), (len(backwards), 2 * width))

    def pick(tensor: Tensor, n: int, axis: int = 0) -> Tensor:
        return g.reshape(g.slice(tensor, axis, n, 1), tensor.shape[:axis] + tensor.shape[axis + 1 :])

    results = []
    for n, is_backward in enumerate(backwards):
        projected = matmul(g, x, g.transpose(pick(weight, n), (1, 0)))
        ports = {
            "x": apply("Add", g, projected, g.slice(pick(bias, n), 0, 0, width)),
            "recurrent": pick(recurrent, n),
            "recurrent_bias": g.slice(pick(bias, n), 0, width, width),
            "length": length,
            "h0": h0 and pick(h0, n, layout),
            "c0": c0 and pick(c0, n, layout),
            "peephole": peephole and pick(peephole, n),
        }
        step = cell.step(*functions[n * count : (n + 1) * count])
        results.append(_direction(g, name, cell, step, ports, is_backward))

    def joined(parts: Sequence[Tensor], order: tuple[int, ...]) -> Tensor:
        both = g.concat([g.reshape(part, (*part.shape[:-1], 1, hidden)) for part in parts], parts[0].rank - 1)
        return both if layout else g.transpose(both, order)

    y, *states = zip(*results, strict=True)
    return [joined(y, (1, 2, 0, 3)), *(joined(state, (1, 0, 2)) for state in states)]


@maps("RNN", since=7, widens=True)
def rnn(
    g: Builder,
    *inputs: Tensor | None,
    direction: str,
    activations: list[str],
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Tensor]:
    cell = _Cell(1, ("h",), ("Tanh",), _rnn_step)
    return _network(g, "rnn", cell, inputs, direction, layout, hidden_size, activations)


@maps("GRU", since=7, widens=True)
def gru(
    g: Builder,
    *inputs: Tensor | None,
    direction: str,
    linear_before_reset: int,
    activations: list[str] | None = None,
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Tensor]:
    cell = _Cell(3, ("h",), ("Sigmoid", "Tanh"), partial(_gru_step, linear_before_reset=linear_before_reset))
    return _network(g, "gru", cell, inputs, direction, layout, hidden_size, activations)


@maps("LSTM", since=7, widens=True)
def lstm(
    g: Builder,
    *inputs: Tensor | None,
    direction: str,
    input_forget: int,
    activations: list[str] | None = None,
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Tensor]:
    if input_forget:
        raise Unsupported("input_forget=1 is not supported")
    step = partial(_lstm_step, has_peepholes=any(inputs[7:]))
    cell = _Cell(4, ("h", "c"), ("Sigmoid", "Tanh", "Tanh"), step)
    return _network(g, "lstm", cell, inputs, direction, layout, hidden_size, activations)
