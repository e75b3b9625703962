"""Sequential loops: time steps that hold definitions, sweeps in place, and trials that share totals."""

import textwrap

from properties.draft import Scope
from properties.expressions import anchored


def _indented(*statements):
    return textwrap.indent("\n".join(statements), "    ")


def _neighbour(draft, tensor, axes):
    along = draft.pick(*axes)
    size = axes[along]
    other = draft.pick(f"({along} + 1) % ({size})", f"max({along} - 1, 0)", f"{size} - 1 - {along}", along)
    return tensor.at(*(other if index == along else index for index in axes))


def _state(draft, ranks):
    """A tensor with values, and its indices."""
    axes = dict(zip("ij", draft.random.choices(draft.sizes, k=draft.pick(*ranks)), strict=False))
    source = draft.input("float", axes.values(), dtype="T")
    if draft.chance(0.5):
        return draft.updater(source), axes
    state = draft.target("float", axes.values(), False, "T")
    draft.add(f"{state.at(*axes)} = {source.read(*axes)}", state)
    return state, axes


def _redefinition(draft, state, axes, step):
    here, (*_, last), k = state.at(*axes), axes, draft.fresh("k")
    everywhere = " ".join(f"for {index} in range({size})" for index, size in axes.items())
    row = state.at(*(k if index == last else index for index in axes))
    edge = state.at("0", *list(axes)[1:])
    match draft.pick("stencil", "stencil", "product", "norm", "part", "branch", "map"):
        case "stencil":
            return f"{here} = 0.4 * ({_neighbour(draft, state, axes)} + {_neighbour(draft, state, axes)})"
        case "product":
            weight = draft.input("float", [axes[last]] * 2).read(k, last)
            return f"{here} = tanh(sum({row} * {weight} for {k} in range({axes[last]})) / 16)"
        case "norm":
            return f"{k} = 1 + max(0, max(abs({here}) {everywhere}))\n{here} /= {k}"
        case "part":
            far = state.at(
                *(f"{size} - 1 - {index if n else 0}" for n, (index, size) in enumerate(axes.items()))
            )
            return f"if {axes['i']} > 0:\n    {edge} = {far} / 2"
        case "branch":
            return f"if {step} % 2 == 1:\n    {here} = -{_neighbour(draft, state, axes)}"
    return f"{here} += 0.1 * {step} * {anchored(draft, 'float', Scope(indices=axes), 0)}"


def stepping(draft, shapes):
    """A loop that defines a tensor from its old values, around statements of any of the `shapes`."""
    (state, axes), step, count = _state(draft, (1, 2, 2)), draft.fresh("step"), draft.attr("steps", "3")
    first, was_batched, draft.batched = len(draft.statements), draft.batched, False
    if draft.chance(0.5) and not any(tensor.batched for tensor in draft.tensors):
        draft.pick(*shapes)(draft)
    draft.batched = was_batched
    body = [
        *draft.statements[first:],
        *(_redefinition(draft, state, axes, step) for _ in range(draft.pick(1, 2, 3))),
    ]
    del draft.statements[first:]
    targets = [state]
    if draft.chance(0.4):
        targets.append(total := draft.target("float", [], False, "T"))
        everywhere = " ".join(f"for {index} in range({size})" for index, size in axes.items())
        body.append(f"{total.at()} += sum(abs({state.at(*axes)}) {everywhere})")
    head = draft.pick(
        f"for {step} in range({count}):",
        f"for {step} in range({count}, -1, -1):",
        f"{step} = 0\nwhile {step} < {count}:\n    {step} += 1",
    )
    draft.add(f"{head}\n{_indented(*body)}", *targets)


def sweep(draft):
    """In place, at distances that may or may not keep the iterations apart."""
    a, axes = _state(draft, (2,))
    rows, columns = axes.values()
    p, q, r, s = (draft.pick(-1, 0, 1), draft.pick(-2, -1, 0, 1, 2), draft.pick(-1, 0, 1), draft.pick(-1, 1))
    k, stride = draft.fresh("k"), draft.pick(1, 1, 1, 2)
    text = draft.pick(
        f"""
        for i in range(1, {rows} - 1):
            for j in range(2, {columns} - 2, {stride}):
                {a.at("i", "j")} = 0.5 * {a.at(f"i + {p}", f"j + {q}")} - 0.4 * {a.at(f"i + {r}", f"j + {s}")}
        """,
        f"""
        for {k} in range(min({rows}, {columns}, 4)):
            for i in range({k} + {draft.pick(0, 1, 1)}, {rows}):
                for j in range({k} + {draft.pick(0, 1, 1)}, {columns}):
                    {a.at("i", "j")} -= 0.1 * tanh({a.at("i", k)}) * {a.at(k, "j")}
        """,
        f"""
        for i in range({rows}):
            for j in range({columns} // {draft.pick(2, 3)}):
                {a.at("i", f"j + {columns} // {draft.pick(2, 3, 4)}")} = 0.5 * {a.at("i", "j")} + 1
        """,
    )
    draft.add(text, a)


def trials(draft):
    """Each iteration has a recurrence, and shares only totals and perhaps a scratch row with the others."""
    axes = dict(zip("ij", draft.random.choices(draft.sizes, k=2), strict=True))
    x, row = draft.input("float", axes.values()), draft.target("float", [axes["j"]], False, "T")
    total, each, s = (
        draft.target("float", [], False, "T"),
        draft.target("float", [axes["i"]], False),
        draft.fresh("s"),
    )
    text = f"""
        for i in range({axes["i"]}):
            {s} = T(0)
            for j in range({draft.pick(0, 0, 0, 1)}, {axes["j"]}):
                {row.at("j")} = {x.read("i", "j")}
            for j in range({axes["j"]}):
                {s} = 0.5 * {s} + {row.at(f"{axes['j']} - 1 - j")}
                {row.at("j")} *= 0.5
            {each.at("i")} = {s}
            {total.at()} {draft.pick(f"+= abs({s})", f"= max({total.at()}, {s})")}
        """
    draft.add(text, total, each, row)
    row.is_read = True
