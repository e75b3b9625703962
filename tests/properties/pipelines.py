"""Chains of statements that are computed in tiles: stencils, and products with masked row ops between."""

from properties.draft import Scope
from properties.expressions import fill


def _define(draft, batched, axes, value, dtype=None):
    target = draft.target("float", axes.values(), batched, dtype)
    draft.add(f"{target.at(*axes)} = {value}", target)
    return target


def _shifted(draft, index, shift, axis):
    """A subscript, and the condition under which it is inside the axis."""
    place = f"{index} + {shift}"
    return draft.pick(
        (f"min(max({place}, 0), {axis} - 1)", "True"),
        (f"min(max({place}, 0), {axis} - 1)", "True"),
        (place, f"0 <= {place} < {axis}"),
        (f"({place} if 0 <= {place} < {axis} else {index})", "True"),
    )


def _stencil(draft, source, axes, along):
    """The axes and the value of a statement that reads `source` around its own place."""
    axis, tap = axes[along], draft.fresh("p")

    def read(subscript):
        return source.read(*(subscript if index == along else index for index in axes))

    match draft.pick("shifts", "shifts", "window", "valid", "down", "up"):
        case "shifts":
            places = [_shifted(draft, along, shift, axis) for shift in draft.random.sample(range(-3, 4), 2)]
            return axes, " - ".join(f"({read(at)} if {inside} else 0)" for at, inside in places)
        case "window":
            at, inside = _shifted(draft, along, tap, axis)
            reach = draft.pick("2", "3", draft.attr("radius", "1"))
            return axes, f"sum({read(at)} for {tap} in range(-1, {reach}) if {inside})"
        case "valid":
            size, value = f"max({axis} - 2, 0)", f"{read(along)} + 0.5 * {read(f'{along} + 2')}"
        case "down":
            size, value = f"{axis} // 2", f"max({read(f'2 * {along} + {tap}')} for {tap} in range(2))"
        case "up":
            size = f"2 * {axis}"
            value = f"{read(f'{along} // 2')} + {read(f'min(({along} + 1) // 2, {axis} - 1)')}"
    draft.dims[name := draft.fresh("Out")] = size
    return {**axes, along: name}, value


def stencil_chain(draft):
    batched = draft.batched and draft.chance(0.7)
    axes = dict(zip("ijl", draft.random.choices(draft.sizes, k=draft.pick(1, 2, 2, 2, 3)), strict=False))
    axes |= {"c": draft.pick("3", "4")} if len(axes) < 3 and draft.chance(0.35) else {}
    source = draft.input("float", axes.values(), batched)
    made = [(_define(draft, batched, axes, f"tanh({source.read(*axes)})"), axes)]
    for _ in range(draft.pick(1, 2, 2, 3)):
        tensor, axes = draft.pick(made[-1], made[-1], draft.pick(*made))
        axes, value = _stencil(draft, tensor, axes, draft.pick(*list(axes)[:-1], *axes))
        alike = [other for other, its in made if its == axes and draft.chance(0.4)]
        made.append(
            (_define(draft, batched, axes, " * ".join([f"({value})", *(t.read(*axes) for t in alike)])), axes)
        )


def _visible(draft, row, column):
    window = draft.pick("3", "20", draft.attr("window", "9"))
    return draft.pick(
        f"{column} <= {row}",
        f"{column} < {row} + 5",
        f"{column} >= {row}",
        f"{column} <= {row} and {row} - {column} < {window}",
        f"abs({row} - {column}) <= {window}",
        f"{row} // 20 == {column} // 20",
        f"(not {draft.attr('causal', 'true')} or {column} <= {row})",
        f"2 * {column} <= {row} or {column} == 0",
    )


def attention(draft):
    """Scores in any order of axes, a mask in any spelling, row ops, and perhaps a second product."""
    batched, depth = draft.batched and draft.chance(0.7), draft.pick("3", "5", "8")
    heads = {"h": draft.pick("2", "3")} if draft.chance(0.5) else {}
    rows, columns = {"i": draft.pick(*draft.sizes)}, {"j": draft.pick(*draft.sizes)}

    def ordered(outer, inner):
        return {**(heads | outer if draft.chance(0.7) else outer | heads), **inner}

    def operand(outer, inner):
        axes = ordered(outer, inner) if outer is rows or draft.chance(0.8) else outer | inner
        element = draft.input("float", axes.values(), batched).read(*axes)
        return element if draft.chance(0.8) else fill(draft, f"({element} * F)", Scope(batched, axes), 0)

    def define(axes, value):
        return _define(draft, batched, axes, value, "T").read(*axes)

    dot = f"sum({operand(rows, {'d': depth})} * {operand(columns, {'d': depth})} for d in range({depth}))"
    score, seen = draft.pick("{} / 3", "2 * tanh({})", "{}").format(dot), _visible(draft, "i", "j")
    score = f"{score} * {draft.input('float', [], False).read()}" if draft.chance(0.2) else score
    over, spelling = f"for j in range({columns['j']})", draft.pick("select", "add", "large", "filter", "none")
    score = {
        "select": f"{score} if {seen} else -inf",
        "add": f"{score} + (0 if {seen} else -inf)",
        "large": f"{score} if {seen} else {draft.pick('-1e4', '-2')}",
    }.get(spelling, score)
    over += f" if {seen}" * (spelling == "filter")
    score = define(ordered(rows, columns), score)
    top = define(heads | rows, f"max({score} {over})")
    weight = define(ordered(rows, columns), f"0 if {top} == -inf else exp({score} - {top})")
    total = define(heads | rows, f"sum({weight} {over})")
    if draft.chance(0.75):
        define(
            ordered(rows, {"e": depth}),
            f"sum({weight} * {operand(columns, {'e': depth})} {over}) / max({total}, 1)",
        )
    elif draft.chance(0.6):
        picked = score.replace("j", f"(7 * i) % {columns['j']}") if spelling == "none" else "0"
        define(heads | rows, f"log(max({total}, 1e-6)) + {top} - {picked}")
    draft.tensors[-1].is_read = False


def transposed_convolution(draft):
    size, stride = draft.pick(*draft.sizes), draft.pick("2", "3", f"max({draft.attr('stride', '2')}, 1)")
    filters, channels, taps = draft.pick("5", "13"), draft.pick("2", "6"), draft.pick("1", "3", "4")
    data, weights = (
        draft.input("float", [channels, size], False),
        draft.input("float", [channels, filters, taps], False),
    )
    draft.dims[length := draft.fresh("Out")] = f"2 * {size} + 1"
    place = f"(i + {draft.pick(0, 1, 2)} - p)"
    term = f"{data.read('m', f'{place} // {stride}')} * {weights.read('m', 'c', 'p')}"
    tests = f"{place} % {stride} == 0 and 0 <= {place} // {stride} < {size}"
    value = f"sum({term} for m in range({channels}) for p in range({taps}) if {tests})"
    _define(draft, False, {"c": filters, "i": length}, value)


def narrow_product(draft):
    """A matrix product or a convolution of bytes, perhaps less a zero point."""
    rows, columns, depth = draft.axes(3)
    batched, is_window = draft.batched and draft.chance(0.5), draft.chance(0.4)
    sides = [{"i": rows, "k": depth}, {"j": columns, "k": depth} | ({"p": "3"} if is_window else {})]
    factors = []
    for n, side in enumerate(sides):
        indices = draft.random.sample(list(side), len(side))
        dtype = draft.pick("int8", "uint8", "int8", "uint8", "int16")
        tensor = draft.input("int", [side[index] for index in indices], batched and not n, dtype)
        element = tensor.read(*("i + p - 1" if is_window and at == "i" else at for at in indices))
        zero = draft.pick(None, None, "3", draft.input("int", [], False, "uint8").read())
        factors.append(f"({element} - {zero})" if zero else element)
    window = f" for p in range(3) if 0 <= i + p - 1 < {rows}" if is_window else ""
    total = f"sum({' * '.join(factors)} for k in range({depth}){window})"
    kind, dtype, value = draft.pick(
        ("int", "int32", total), ("int", "int64", total), ("float", "T", f"0.5 * {total}")
    )
    target = draft.target(kind, [rows, columns], batched, dtype)
    draft.add(f"{target.at('i', 'j')} = {value}", target)


def triangle(draft):
    """One product, which is masked, filtered or symmetric."""
    batched, size, depth = draft.batched and draft.chance(0.5), draft.pick(*draft.sizes), draft.axis()
    left = draft.input("float", [size, depth], batched)
    right = left if draft.chance(0.5) else draft.input("float", [size, depth], batched)
    keep = f" if {_visible(draft, draft.pick('i', 'j'), 'k')}" if draft.chance(0.35) else ""
    value = f"sum({left.read('i', 'k')} * {right.read('j', 'k')} for k in range({depth}){keep}) + i"
    value = f"{value} if {_visible(draft, 'i', 'j')} else j" if draft.chance(0.4) else value
    _define(draft, batched, {"i": size, "j": size}, value)
