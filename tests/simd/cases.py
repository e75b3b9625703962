"""The C that exposes each function to the tests. A scalar is a `Vector` of one lane."""

from opkiln.emit.simd import INTEGERS, Element, Vector

UNARY_MATH = (
    *("exp", "expm1", "exp2", "log", "log1p", "log2", "log10", "sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc", "sigmoid", "rsqrt"),
)
ROUNDINGS = ("floor", "ceil", "trunc", "round")
PREDICATES = ("isnan", "isinf", "isfinite")
REDUCTIONS = ("sum", "prod", "min", "max")
CHECKED = ("add", "sub", "mul", "pow", "shl", "neg")


def c_name(type):
    return str(type) if type.lanes > 1 else str(type.element)


def call(type, function, result, *operands):
    """A case that maps `<type>_<function>` over arrays of the operands' types."""
    values = ", ".join(f"GET({c_name(t)}, {buffer})" for t, buffer in zip(operands, "abc", strict=False))
    result = c_name(result) if isinstance(result, Vector) else result
    return function, f"MAP(@, {result}, {c_name(type)}_{function}({values}))"


def value_cases(t, isa):
    yield from (call(t, name, t, t) for name in ("abs", "sign"))
    yield from (call(t, name, t, t, t) for name in ("min", "max", "floordiv", "mod", "fmod", "pow"))
    if t.element.kind != "f":
        yield from (call(t, name, t, t, t) for name in ("shl", "shr"))
        if str(t.element) == "u64":
            yield call(t, "random", t, t, t)
        return
    yield from (call(t, name, t, t) for name in (*UNARY_MATH, *ROUNDINGS, "sqrt"))
    yield from (call(t, name, t, t, t) for name in ("atan2", "copysign"))
    yield from (call(t, name, t, t, t, t) for name in ("fma", "mul_add"))
    yield from (call(t, name, t.of("i") if t.lanes > 1 else "bool", t) for name in PREDICATES)
    yield from (call(t, name, t.of("u", 16), t) for name in ("to_f16", "to_bf16"))
    for element in INTEGERS:
        if (result := Vector(element, t.lanes)).bytes <= isa.vector_bytes:
            yield call(t, f"to_{element}", result, t)
    if t.element.bits == 32:
        yield from (call(t, name, t, t.of("u", 16)) for name in ("from_f16", "from_bf16"))


def lane_cases(t, isa):
    element, mask = t.element, t.of("i")
    yield call(t, "iota", t)
    yield call(t, "splat", t, Vector(element, 1))
    yield call(t, "select", t, mask, t, t)
    yield from (call(t, f"reduce_{name}", str(element), t) for name in REDUCTIONS)
    if element.kind == "i":
        yield call(t, "any", "bool", t)
        yield call(t, "first", t, Vector(Element("i", 32), 1))

    source, target = f"START({element}, a)", f"START({element}, result)"
    active, value = f"GET({mask}, c)", f"GET({t}, a)"
    yield "load", f"MAP(@, {t}, {t}_load({source}))"
    yield "load_some", f"MAP(@, {t}, {t}_load_some({source}, STRIDE, LANES))"
    yield "load_where", f"MAP(@, {t}, {t}_load_where({source}, STRIDE, {active}))"
    yield "load_where_2", f"MAP(@, {t}, {t}_load_where({source}, 2, {active}))"
    yield "store", f"DO(@, {t}_store({target}, {value}))"
    yield "stream", f"DO(@, ({t}_stream({target}, {value}), simd_stream_fence()))"
    yield "store_some", f"DO(@, {t}_store_some({target}, STRIDE, LANES, {value}))"
    yield "store_where", f"DO(@, {t}_store_where({target}, STRIDE, {active}, {value}))"
    if (offsets := t.of("i", 64)).bytes <= isa.vector_bytes:
        yield "gather", f"MAP(@, {t}, {t}_gather(a, GET({offsets}, b), {active}))"


def checked_cases():
    """Each gives the result, then the overflow flag."""
    for name in CHECKED:
        operands = "GET(i64, a)" if name == "neg" else "GET(i64, a), GET(i64, b)"
        body = f"bool over = false; i64 v = i64_checked_{name}({operands}, &over); (i64x2){{v, over}};"
        yield f"checked_{name}", f"MAP(@, i64x2, ({{ {body} }}))"


def all_cases(types, isa):
    """The definition of each case, by type and function. `@` stands for its name."""
    cases = {}
    for t in types:
        found = [*value_cases(t, isa), *(lane_cases(t, isa) if t.lanes > 1 else ())]
        if c_name(t) == "i64":
            found += checked_cases()
        cases |= {(t, function): text for function, text in found}
    return cases


def header_of(type):
    if type.lanes == 1:
        return "simd/scalar.h"
    return f"simd/{type}_math.h" if type.element.kind == "f" else f"simd/{type}.h"


def program(cases):
    headers = sorted({header_of(type) for type, _ in cases})
    names = [f"case_{c_name(type)}_{function}" for type, function in cases]
    return "\n".join(
        [
            *(f'#include "{header}"' for header in ("harness.h", *headers)),
            *(text.replace("@", name) for name, text in zip(names, cases.values(), strict=True)),
            f"static test_case *const cases[] = {{{', '.join(names)}}};",
            "int main(void) { return serve(cases); }\n",
        ]
    )
