"""Random expressions that are well typed, stay inside their tensors, and are mostly well conditioned.

A template's holes are F, Z, I and B: a float, a complex number, an integer and a bool.
"""

import re

from properties.draft import FLOATS, INTEGERS, Scope

COMMON_FLOATS = (
    *("(F + F)", "(F - F)", "(F * F)", "(F * F)", "(F * F + F)", "(F - F) ** 2", "(0.5 * F)", "(F + 1)"),
    *("max(F, 0)", "min(F, F)", "max(F, F)", "abs(F)", "(-F)", "tanh(F)", "(F if B else F)", "(F / 3)"),
)
RARE_FLOATS = (
    *("(F / (abs(F) + 1))", "exp(min(F, 3))", "sigmoid(F)", "erf(F)", "erfc(F)", "sin(F)", "cos(F)"),
    *("sqrt(abs(F) + 0.5)", "rsqrt(abs(F) + 1)", "log(abs(F) + 0.25)", "log1p(abs(F) + 0.1)", "atan(F)"),
    *("log2(abs(F) + 2)", "log10(abs(F) + 2)", "expm1(tanh(F))", "exp2(sin(F))", "tan(tanh(F))", "asinh(F)"),
    *("asin(0.9 * tanh(F))", "acos(0.9 * sin(F))", "atanh(0.9 * sin(F))", "acosh(abs(F) + 1.5)"),
    *("sinh(atan(F))", "cosh(atan(F))", "atan2(F, abs(F) + 0.1)", "(abs(F) + 0.5) ** tanh(F)", "(F) ** 3"),
    *("floor(4 * F)", "ceil(F)", "round(3 * F)", "trunc(2 * F)", "sign(F)", "copysign(F, F + 0.3)"),
    *("hypot(F, F)", "cbrt(abs(F) + 0.1)", "lgamma(abs(F) + 0.2)", "erfinv(0.9 * sin(F))", "logaddexp(F, F)"),
    *("fma(F, F, F)", "fmod(F, 0.7)", "(F % 1.3)", "(F // 0.6)", "(F * sqrt(0.5) + pi)", "min(F, F, inf)"),
    *(
        "T(I % 9)",
        "(F * (I % 5))",
        "(F * B)",
        "(F * 2 ** (I % 5 - 3))",
        "(I % 256 / 255)",
        "(F if B else 0)",
        "(T(I % 64) / 8)",
    ),
    *(f"{dtype}(F)" for dtype in dict.fromkeys(FLOATS)),
)
INTEGER_FORMS = (
    *("(I + I)", "(I - I)", "(I * I)", "(I + 3)", "(I * 5)", "(I // I)", "(I % I)", "(I // 3)", "(I % 4)"),
    *("(I & I)", "(I | I)", "(I ^ I)", "(~I)", "(I << 2)", "(I >> 1)", "(I << (I & 7))", "(I >> I)"),
    *("min(I, I)", "max(I, 2)", "abs(I)", "sign(I)", "(I) ** 2", "(I) ** (I % 4)", "fmod(I, I)"),
    *("(I if B else I)", "int32(B)", "int32(5 * F)", "int8(100 * F)", "uint8(round(60 * F))", "int64(F)"),
    *(f"{dtype}(I)" for dtype in dict.fromkeys(INTEGERS) if dtype != "uint64"),
    *("int64(uint64(I) >> 3)", "popcount(I)"),
)
BOOL_FORMS = (
    *("(F > 0.1)", "(F < F + 0.05)", "(F >= -0.4)", "(-0.6 < F <= 0.7)", "(I % 3 == 0)", "(I < I)"),
    *("(I != 2)", "(F > 0.2 and B)", "(B or B)", "(not B)", "(B & B)", "(B ^ B)", "(B == B)"),
    *("isnan(F)", "isfinite(F)", "(not isinf(F))", "bool(I & 1)"),
)
COMPLEX_FORMS = (
    *(
        "(Z + Z)",
        "(Z - F)",
        "(Z * Z)",
        "(Z * conj(Z))",
        "(F * Z)",
        "(Z * 0.5j)",
        "(-Z)",
        "(Z) ** 2",
        "(Z + I % 3)",
    ),
    *("complex(F, F)", "(Z if B else Z)", "(Z if B else F)", "(Z if Z != 0 else 1j)", "exp(1j * F)"),
    *("(Z / complex(abs(F) + 1, F))", "sqrt(complex(abs(F) + 0.5, F))", "log(complex(abs(F) + 0.5, F))"),
    *("exp(complex(tanh(F), F))", "sin(complex(F, tanh(F)))", "tanh(complex(F, sin(F)))", "complex64(Z)"),
)
RANDOM_FORMS = ("random({}, {})", "random({}, {}, T)", "random_normal({}, {})", "random_normal({}, {}, T)")
_MOST_INPUTS = 9


def expression(draft, kind, scope, depth):
    if depth <= 0 and kind != "bool":
        return _leaf(draft, kind, scope)
    if kind == "bool" and draft.chance(0.2):
        return read(draft, kind, scope)
    if depth <= 0:
        return fill(draft, draft.pick("(F > 0.1)", "(F < 0.5)", "(I % 3 != 1)"), scope, 0)
    if kind == "float" and draft.helpers and draft.chance(0.4):
        name, arity, _ = draft.pick(*draft.helpers)
        return fill(draft, f"{name}({', '.join('F' * arity)})", scope, depth - 1)
    if len(scope.indices) < 3 and scope.indices and draft.chance(0.06):
        return reduction(draft, kind, scope, depth - 1)
    floats = COMMON_FLOATS if draft.chance(0.7) else RARE_FLOATS
    forms = {"float": floats, "complex": COMPLEX_FORMS, "int": INTEGER_FORMS, "bool": BOOL_FORMS}[kind]
    return fill(draft, draft.pick(*forms), scope, depth - 1)


def fill(draft, template, scope, depth):
    kinds = {"F": "float", "Z": "complex", "I": "int", "B": "bool"}

    def hole(match):
        text = expression(draft, kinds[match[0]], scope, depth - draft.chance(0.4))
        return f"({text})" if "**" in text else text

    return re.sub(r"\b[FZIB]\b", hole, template)


def reduction(draft, kind, scope, depth, reducer=None, axes=None):
    reducers = {"float": ("sum",) * 4 + ("max", "min", "prod"), "bool": ("any", "all")}
    reducers["complex"] = ("sum", "sum", "sum", "prod")
    reducer = reducer or draft.pick(*reducers.get(kind, ("sum", "sum", "max", "min", "prod")))
    clauses = []
    for axis in axes or draft.axes(1):
        index = draft.fresh("k")
        clauses.append(f"for {index} in {span(draft, axis, scope)}")
        scope = scope.with_indices({index: axis})
        if draft.chance(0.15):
            clauses.append(f"if {expression(draft, 'bool', scope, draft.pick(0, 1))}")
    term = anchored(draft, kind, scope, depth)
    if reducer == "prod" and kind == "float":
        term = f"1 + 0.05 * tanh({term})"
    elif reducer == "prod" and kind == "complex":
        term = f"1 + 0.01 * exp(1j * ({term}).real)"
    elif reducer == "sum" and kind == "int" and draft.chance(0.3):
        term = expression(draft, "bool", scope, 1)
    elif reducer in ("any", "all") and draft.chance(0.6):  # seldom decided by the first few terms
        term = f"{read(draft, 'float', scope, whole=True)} {'>' if reducer == 'any' else '<'} 1.8"
    text = f"{reducer}({term} {' '.join(clauses)})"
    return f"max(min({text}, 50), -50)" if kind == "float" and reducer in ("max", "min") else text


def span(draft, axis, scope):
    """A range within `axis`."""
    if draft.chance(0.75):
        return f"range({axis})"
    spans = [
        f"range(1, {axis})",
        f"range(0, {axis}, 2)",
        f"range({axis} - 1, -1, -1)",
        f"range(({axis}) // 2)",
    ]
    spans += [f"range({axis} - 1, 0, -3)", f"range(min({axis}, 5))"]
    for index, within in scope.indices.items():
        if within == axis:
            spans += 2 * [f"range({index} + 1)", f"range({index}, {axis})"]
            spans += [f"range(max({index} - 2, 0), min({index} + 3, {axis}))"]
    return draft.pick(*spans)


def anchored(draft, kind, scope, depth):
    """An expression that varies with the innermost indices."""
    anchor = read(draft, kind, scope, whole=True)
    if depth <= 0:
        return anchor
    joins = {"float": ("+", "*", "-"), "int": ("+", "^", "*"), "bool": ("and", "or", "!=")}
    joins = joins.get(kind, joins["float"])
    operands = [anchor, expression(draft, kind, scope, depth - 1)]
    draft.random.shuffle(operands)
    text = f"({f' {draft.pick(*joins)} '.join(operands)})"
    return (
        draft.pick("tanh{}", "abs{}", "max({}, 0)").format(text)
        if kind == "float" and draft.chance(0.2)
        else text
    )


def read(draft, kind, scope, whole=False):
    """An element of an earlier tensor or a new input. With `whole`, it mostly uses all of the indices."""
    wanted = list(scope.indices.values())
    usable = [
        tensor
        for tensor in draft.tensors
        if tensor.kind == kind and tensor.batched <= scope.batched
        if all(axis in wanted for axis in tensor.axes)
    ]
    suitable = [t for t in usable if not whole or not wanted or wanted[-1] in t.axes]
    unread = [t for t in suitable if not t.is_input and not t.is_read]
    if unread and draft.chance(0.85):
        return _element(draft, draft.pick(*unread), scope)
    crowded = sum(tensor.is_input for tensor in draft.tensors) >= _MOST_INPUTS
    if suitable and (crowded or draft.chance(0.55)):
        return _element(draft, draft.pick(*suitable), scope)
    if usable and crowded:
        return _element(draft, draft.pick(*usable), scope)

    indices = [index for index in scope.indices if draft.chance(0.9 if whole else 0.6)][-3:]
    if whole and scope.indices and list(scope.indices)[-1] not in indices:
        indices = [*indices[-2:], list(scope.indices)[-1]]
    if draft.chance(0.25):
        draft.random.shuffle(indices)
    axes = [scope.indices[index] for index in indices]
    if indices and draft.chance(0.15):
        place = draft.random.randrange(len(indices))
        axes[place], indices[place] = _other_axis(draft, axes[place], indices[place], scope, crowded)
    return draft.input(kind, axes, scope.batched and draft.chance(0.75)).read(*indices)


def _other_axis(draft, axis, index, scope, crowded):
    """An axis of another length, and a subscript for it."""
    if not crowded and draft.chance(0.5):
        chooser = draft.input("index", [axis], scope.batched and draft.chance(0.3))
        return draft.pick(*draft.sizes), chooser.read(index)
    return draft.pick(
        (f"2 * ({axis})", f"2 * {index} + {draft.pick(0, 1)}"),
        (f"{axis} + 2", f"{index} + {draft.pick(0, 1, 2)}"),
        ("3", f"{index} % 3"),
        ("2", draft.pick("0", "1")),
    )


def _element(draft, tensor, scope):
    subscripts, guards, free = [], [], dict(scope.indices)
    for axis in reversed(tensor.axes):
        matching = [i for i in free if free[i] == axis] or [i for i, a in scope.indices.items() if a == axis]
        index = matching[-1] if draft.chance(0.8) else draft.pick(*matching)
        free.pop(index, None)
        subscript, guard = index, None
        if draft.chance(0.15):
            subscript, guard = draft.pick(
                (f"{axis} - 1 - {index}", None),
                (f"({index} + 1) % ({axis})", None),
                (f"{index} // 2", None),
                (f"max({index} - 1, 0)", None),
                (f"min({index} + 2, {axis} - 1)", None),
                ("0", None),
                (f"{index} - 1", f"{index} > 0"),
                (f"{index} + 1", f"{index} + 1 < {axis}"),
                (f"2 * {index}", f"2 * {index} < {axis}"),
            )
        subscripts.insert(0, subscript)
        guards += [guard] if guard else []
    text = tensor.read(*subscripts)
    nothing = "False" if tensor.kind == "bool" else "0"
    return f"({text} if {' and '.join(guards)} else {nothing})" if guards else text


def _leaf(draft, kind, scope):
    if kind == "float" and scope.locals and draft.chance(0.5):
        return draft.pick(*scope.locals)
    if scope == Scope(locals=scope.locals) and scope.locals:  # in a helper
        return draft.pick(*scope.locals) if kind == "float" else f"int32(3 * {draft.pick(*scope.locals)})"
    if kind == "complex" or draft.chance(0.85):
        return read(draft, kind, scope)
    position = draft.pick(*scope.indices, *["index(...)"] * scope.batched, draft.pick(*draft.sizes))
    if kind == "int":
        return draft.pick(
            f"int32({position})", f"int64({position})", f"({position} + 1)", draft.attr("n", "3")
        )
    return draft.pick(
        lambda: draft.attr("alpha", "0.75"),
        lambda: f"(T({position} % 7) / 4)",
        lambda: draft.pick(*RANDOM_FORMS).format(draft.attr("seed", "7"), position),
        lambda: f"(0.5 if {draft.attr('flag', 'true')} else {read(draft, kind, scope)})",
        lambda: f"({read(draft, kind, scope)} if {_choice(draft)} else 2.5)",
    )()


def _choice(draft):
    return draft.attr("mode", "{choices: [a, b]}") + ' == "a"'
