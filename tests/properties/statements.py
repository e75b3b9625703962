"""The shapes of statement that a compiler which fuses, vectorises and tiles can get wrong."""

from random import Random

from properties.draft import Draft, Scope
from properties.expressions import anchored, expression, fill, read, reduction, span
from properties.pipelines import attention, narrow_product, stencil_chain, transposed_convolution, triangle
from properties.sequences import stepping, sweep, trials


def random_spec(seed):
    """The YAML of a valid op, named `op_<seed>`."""
    draft = Draft(f"op_{seed}", Random(seed))
    if draft.chance(0.2):
        helper(draft)
    for shape in draft.random.choices(list(SHAPES), list(SHAPES.values()), k=draft.pick(1, 1, 2, 2, 3, 4)):
        if len(draft.tensors) < 14:
            shape(draft)
    for _ in range(draft.pick(1, 2) if seed % 8 == 7 else 0):
        complex_values(draft)
    return draft.yaml()


def helper(draft):
    name, arguments = draft.fresh("f"), ("u", "v")[: draft.pick(1, 2)]
    local = fill(draft, "F * F + 0.5", Scope(locals=arguments), 0)
    result = fill(
        draft, draft.pick("tanh(w) + F", "F if w > 0.7 else w", "w * F"), Scope(locals=arguments), 0
    )
    text = f"def {name}({', '.join(arguments)}):\n    w = {local}\n    return {result}"
    if draft.chance(0.4):
        loop = "for k in range(3):\n        if w > 2.2:\n            return w / 3\n        w += 0.3 * abs(u)"
        text = text.replace("    return", f"    {loop}\n    return")
    draft.helpers.append((name, len(arguments), text))


def _kind(draft):
    return draft.pick(*["float"] * 7, "int", "int", "bool", "bool")


def _space(draft, ranks, kind=None):
    """The indices of a new target, often over the axes of a tensor that nothing reads yet."""
    unread = [t for t in draft.tensors if not (t.is_input or t.is_read or t.is_output) and t.kind == kind]
    if unread and len(unread[-1].axes) in ranks and draft.chance(0.75):
        batched, axes = unread[-1].batched, list(unread[-1].axes)
        if draft.chance(0.15):
            draft.random.shuffle(axes)
    else:
        batched = draft.batched and draft.chance(0.85)
        axes = draft.axes(max(draft.pick(*ranks) - (batched and draft.chance(0.6)), min(ranks)))
    return Scope(batched, dict(zip("ijl", axes, strict=False)))


def _define(draft, kind, scope, value, dtype=None):
    target = draft.target(kind, scope.indices.values(), scope.batched, dtype)
    draft.add(f"{target.at(*scope.indices)} = {value}", target)
    return target


def _epilogue(draft, value, scope):
    if draft.chance(0.5):
        return value
    forms = ("{} + F", "max({} + F, 0)", "tanh(0.1 * {})", "F * {}", "{} / 3", "({} if B else F)")
    return fill(draft, draft.pick(*forms), scope, 0).format(value)


def elementwise(draft):
    kind = _kind(draft)
    scope = _space(draft, (0, 1, 1, 2, 2, 2, 3), kind)
    value = anchored(draft, kind, scope, draft.pick(1, 2, 3))
    _define(draft, kind if draft.chance(0.85) else _kind(draft), scope, value)


def reduce_axes(draft):
    """Rows, columns, a middle axis or everything."""
    kind = _kind(draft)
    whole = _space(draft, (1, 2, 2, 2, 3), kind)
    reduced = draft.random.sample(list(whole.indices), min(len(whole.indices), draft.pick(1, 1, 1, 2, 3)))
    if draft.chance(0.5):
        draft.input(kind, whole.indices.values(), whole.batched)
    scope = Scope(whole.batched, {i: axis for i, axis in whole.indices.items() if i not in reduced})
    value = reduction(draft, kind, scope, draft.pick(0, 1, 2), axes=[whole.indices[i] for i in reduced])
    _define(draft, kind, scope, _epilogue(draft, value, scope) if kind == "float" else value)


def arg_reduce(draft):
    kind = draft.pick("float", "float", "int")
    whole = _space(draft, (1, 2, 2, 3), kind)
    reduced = draft.pick(*whole.indices)
    scope = Scope(whole.batched, {i: axis for i, axis in whole.indices.items() if i != reduced})
    reducer = draft.pick("argmax", "argmin")
    value = reduction(draft, kind, scope, draft.pick(0, 0, 1, 2), reducer, [whole.indices[reduced]])
    winner = _define(draft, "int", scope, value, draft.pick("int64", "int32"))
    if draft.chance(0.3):
        table, at = draft.input("float", [whole.indices[reduced]]), winner.read(*scope.indices)
        _define(draft, "float", scope, f"{table.read(at)} if {at} >= 0 else 0")


def normalise(draft):
    """A statistic of a workspace, broadcast back over it, once or twice."""
    scope = _space(draft, (1, 2, 2, 3), "float")
    values = _define(draft, "float", scope, anchored(draft, "float", scope, draft.pick(0, 1)))
    for _ in range(draft.pick(1, 1, 2)):
        along = list(scope.indices)[-1] if draft.chance(0.6) else draft.pick(*scope.indices)
        rest = Scope(scope.batched, {i: axis for i, axis in scope.indices.items() if i != along})
        element, over = values.read(*scope.indices), f"for {along} in range({scope.indices[along]})"
        statistic, use = draft.pick(
            (f"max({element} {over})", "exp({0} - {1})"),
            (f"sum({element} {over}) / ({scope.indices[along]})", "{0} - {1}"),
            (f"rsqrt(sum({element} ** 2 {over}) + 0.1)", "{0} * {1}"),
            (f"sum(abs({element}) {over}) + 1", "{0} / {1}"),
        )
        held = _define(draft, "float", rest, statistic)
        values = _define(draft, "float", scope, use.format(element, held.read(*rest.indices)))


def _mask(draft, scope):
    """A bool, an integer or a float that is often zero, and the condition that it is not."""
    kind = draft.pick("bool", "int", "int", "float")
    indices = [index for index in scope.indices if index.startswith("k") or draft.chance(0.5)]
    element = draft.input(kind, (scope.indices[i] for i in indices), scope.batched).read(*indices)
    weight = {"bool": element, "int": draft.pick(f"({element} & 1)", f"({element} % 3)")}.get(kind)
    weight = weight or f"max({element}, 0)"
    return weight, weight if kind == "bool" else f"{weight} > 0"


def statistics(draft):
    """Several reductions of several kinds over one range: in one statement, or one in each."""
    whole = _space(draft, (1, 2, 2, 3, 3), "float")
    along = draft.pick(*whole.indices)
    scope = Scope(whole.batched, {i: axis for i, axis in whole.indices.items() if i != along})
    k, axis = draft.fresh("k"), whole.indices[along]
    inner = Scope(whole.batched, {k if i == along else i: a for i, a in whole.indices.items()})
    x = draft.input("float", inner.indices.values(), inner.batched).read(*inner.indices)
    over = f"for {k} in {span(draft, axis, scope)}"
    weight, keep = _mask(draft, inner)
    forms = [
        *[f"sum({x} {over})", f"sum({x} * {weight} {over})", f"sum({x} {over} if {keep})"] * 2,
        *(f"sum({x} ** 2 {over})", f"sum({weight} {over})", f"sum(1 {over} if {keep})"),
        *(f"max(max({x} {over}), -9)", f"min(min({x} {over} if {keep}), 9)", f"argmax({x} {over})"),
        *(f"argmin({x} {over} if {keep})", f"any({x} > 1.8 {over})", f"prod(1 + 0.01 * tanh({x}) {over})"),
        *(f"sum(float64({x}) {over})", f"sum({anchored(draft, 'float', inner, 1)} {over})"),
    ]
    parts = draft.random.sample(forms, draft.pick(2, 2, 3, 4))
    if draft.chance(0.4):
        held = [_define(draft, "float", scope, part) for part in parts]
        if draft.chance(0.5):
            return
        parts = [tensor.read(*scope.indices) for tensor in held]
    value = f"T({parts[0]})"
    for part in parts[1:]:
        value = draft.pick("{} + {}", "({}) * {}", "({}) / (abs({}) + 1)").format(value, part)
    _define(draft, "float", scope, value)


def inline_statistic(draft):
    """A row's statistic written where it is used, as in a softmax of one line."""
    scope = _space(draft, (1, 2, 2, 3), "float")
    along = list(scope.indices)[-1] if draft.chance(0.6) else draft.pick(*scope.indices)
    x = draft.input("float", scope.indices.values(), scope.batched)

    def reduced(reducer, term="{}"):
        k = draft.fresh("k")
        element = x.read(*(k if i == along else i for i in scope.indices))
        return f"{reducer}({term.format(element)} for {k} in range({scope.indices[along]}))"

    here, size = x.read(*scope.indices), scope.indices[along]
    total = reduced("sum", f"exp({{}} - {reduced('max')})")
    value = draft.pick(
        lambda: f"exp({here} - {reduced('max')}) / {total}",
        lambda: f"{here} - {reduced('max')} - log({total})",
        lambda: f"({here} - {reduced('sum')} / ({size})) * rsqrt({reduced('sum', '{} ** 2')} + 0.1)",
        lambda: f"{here} / ({reduced('max')} - {reduced('min')} + 1) if {here} > 0 else {reduced('sum')}",
    )()
    _define(draft, "float", scope, value)


def contraction(draft):
    kind = draft.pick(*["float"] * 6, "int")
    scope = _space(draft, (1, 2, 2, 2, 3))
    inner = {draft.fresh("k"): axis for axis in draft.axes(draft.pick(1, 1, 1, 2))}
    *shared, last = scope.indices.items()
    sides = []
    for outer in (shared, [*shared[:-1], last]):
        indices = [*outer, *inner.items()]
        if draft.chance(0.5):
            indices = [*inner.items(), *outer]
        side = Scope(scope.batched, dict(indices))
        if draft.chance(0.6):
            tensor = draft.input(kind, side.indices.values(), side.batched and draft.chance(0.7))
        else:
            tensor = _define(draft, kind, side, anchored(draft, kind, side, 1))
        sides.append(tensor.read(*side.indices))
    forms = ["sum({} * {} {})"] * 5 + ["sum(({} - {}) ** 2 {})", "sum(abs({} - {}) {})", "max({} + {} {})"]
    clauses = " ".join(f"for {index} in {span(draft, axis, scope)}" for index, axis in inner.items())
    value = draft.pick(*forms).format(*sides, clauses)
    _define(draft, kind, scope, _epilogue(draft, value, scope) if kind == "float" else value)


def window(draft):
    """Convolution and pooling, or their transposes, in one or two dimensions."""
    image = draft.axes(draft.pick(1, 1, 2))
    batched = draft.batched and draft.chance(0.8)
    channels = {draft.fresh("c"): draft.axis()} if draft.chance(0.4) else {}
    filters = {"m": draft.axis()} if draft.chance(0.4) else {}
    stride = draft.pick("1", "1", "2", draft.attr("stride", "1"))
    pad = draft.pick("0", "1", draft.attr("pad", "1"))
    dilation = draft.pick("1", "1", "2", draft.attr("dilation", "1"))
    draft.requires.append("stride >= 1 and pad >= 0 and dilation >= 1")
    is_transposed = draft.chance(0.25)

    outer, taps, places, guards = {}, {}, [], []
    for index, axis in zip("ij", image, strict=False):
        tap, width, size = draft.fresh("p"), draft.pick("2", "3", "3", "5", None), draft.fresh("Out")
        if width is None:
            width = draft.fresh("Taps")
            draft.dims[width] = f"{draft.pick(*draft.sizes)} % 5 + 1"
        outer[index], taps[tap] = size, width
        if is_transposed:
            draft.dims[size] = f"{axis} * {stride} + 1"
            reach = f"({index} + {pad} - {tap} * {dilation})"
            places.append(f"{reach} // {stride}")
            guards += [f"{reach} % {stride} == 0", f"0 <= {places[-1]} < {axis}"]
        else:
            draft.dims[size] = (
                f"max(({axis} + 2 * {pad} - ({width} - 1) * {dilation} - 1) // {stride} + 1, 0)"
            )
            places.append(f"{index} * {stride} + {tap} * {dilation} - {pad}")
            guards += [f"0 <= {places[-1]} < {axis}"] if pad != "0" else []

    last = draft.chance(0.3)  # where the channels lie
    axes = [*image, *channels.values()] if last else [*channels.values(), *image]
    source = draft.input("float", axes, batched)
    if draft.chance(0.3):
        whole = Scope(batched, dict(zip("ijl", axes, strict=False)))
        source = _define(draft, "float", whole, f"tanh({source.read(*whole.indices)}) + 1")
    term = source.read(*([*places, *channels] if last else [*channels, *places]))
    clauses = " ".join(f"for {index} in range({axis})" for index, axis in {**channels, **taps}.items())
    if guards and draft.chance(0.3):
        term = f"({term} if {' and '.join(guards)} else 0)"
    elif guards:
        clauses += f" if {' and '.join(guards)}"
    if filters or draft.chance(0.5):
        weight = draft.input("float", {**filters, **channels, **taps}.values())
        value = f"sum({term} * {weight.read(*filters, *channels, *taps)} {clauses})"
    else:
        value = f"{draft.pick('sum', 'max')}({term} {clauses})"
    scope = Scope(batched, {**outer, **filters} if last else {**filters, **outer})
    _define(draft, "float", scope, _epilogue(draft, value, scope))


def ragged(draft):
    runs, entries, width = draft.pick(*draft.sizes), draft.pick(*draft.sizes), draft.axis()
    if draft.chance(0.5):
        offsets = draft.input("index", [f"{runs} + 1"])
        bounds = f"{offsets.read('i')}, {offsets.read('i + 1')}"
    else:
        lengths, end = draft.input("index", [runs]), draft.target("index", [runs], False, "int64")
        draft.requires.append(f"sum({lengths.at('s')} for s in range({runs})) == {entries}")
        draft.add(f"{end.at('s')} = {lengths.at('s')} + ({end.at('s - 1')} if s > 0 else 0)", end)
        bounds = f"{end.read('i')} - {lengths.read('i')}, {end.read('i')}"
    columns = {"j": width} if draft.chance(0.6) else {}
    inner = Scope(draft.batched and draft.chance(0.5), {"e": entries, **columns})
    if draft.chance(0.5):
        table = draft.input("float", [draft.pick(*draft.sizes), *columns.values()], inner.batched)
        term = table.read(draft.input("index", [entries]).read("e"), *columns)
    else:
        term = draft.input("float", inner.indices.values(), inner.batched).read(*inner.indices)
    term = fill(draft, draft.pick("{}", "{} * F"), inner, 0).format(term)
    scope = Scope(inner.batched, {"i": runs, **columns})
    _define(draft, "float", scope, f"{draft.pick('sum', 'sum', 'max')}({term} for e in range({bounds}))")


def recurrence(draft):
    kind = draft.pick("float", "float", "int")
    scope = _space(draft, (1, 2, 2, 3), kind)
    target = draft.target(kind, scope.indices.values(), scope.batched, "T" if kind == "float" else "int32")

    def earlier(*along, by=1):
        place = target.at(*(f"{i} - {by}" if i in along else i for i in scope.indices))
        return f"({place} if {' and '.join(f'{i} >= {by}' for i in along)} else 0)"

    first, last = draft.pick(*scope.indices), list(scope.indices)[-1]
    past = draft.pick(earlier(first), earlier(first), earlier(last, by=2))
    if first != last and draft.chance(0.6):
        past = f"{draft.pick('min', 'max')}({earlier(first)}, {earlier(last)}, {earlier(first, last)})"
    forms = ("{} + {}", "max({}, {})", "0.5 * {} + {}" if kind == "float" else "3 * {} ^ {}")
    value = draft.pick(*forms).format(past, anchored(draft, kind, scope, draft.pick(0, 1)))
    draft.add(f"{target.at(*scope.indices)} = {value}", target)


def _nest(scope, body):
    """`body`, a list of lines, inside a `for` over each index."""
    heads = [f"for {index} in range({axis}):" for index, axis in scope.indices.items()]
    lines = [f"{'    ' * level}{head}" for level, head in enumerate(heads)]
    return "\n".join(lines + [f"{'    ' * len(heads)}{line}" for line in body])


def scan(draft):
    """A local carried along one axis, in either direction; it may outlive the loop."""
    whole = _space(draft, (1, 2, 2), "float")
    along = draft.pick(*whole.indices)
    outer = Scope(whole.batched, {i: axis for i, axis in whole.indices.items() if i != along})
    state, target = draft.fresh("state"), draft.target("float", whole.indices.values(), whole.batched)
    step = draft.pick(
        "{0} += {1}", "{0} = 0.5 * {0} + {1}", "{0} = max({0}, {1})", "{0} = sin({1}) * {0} + 1"
    )
    body = [
        f"{state} = {draft.pick('0', 'T(1)', read(draft, 'float', outer))}",
        f"for {along} in {span(draft, whole.indices[along], outer)}:",
        f"    {step.format(state, anchored(draft, 'float', whole, draft.pick(0, 1)))}",
        f"    {target.at(*whole.indices)} {draft.pick('=', '+=')} {state}",
    ]
    if draft.chance(0.3):
        stop = [f"    if {read(draft, 'float', whole, whole=True)} > 1.5:", "        break"]
        body[draft.pick(slice(2, 2), slice(3, 3), slice(4, 4))] = stop
    draft.add(_nest(outer, body), target)
    if not outer.indices and draft.chance(0.5):
        _define(draft, "float", whole, f"{target.read(*whole.indices)} - {state}")


def totals(draft):
    """Reductions written as loops, into locals or elements, several to a loop and of mixed dtypes."""
    whole = _space(draft, (1, 2, 2, 3), "float")
    along = list(whole.indices)[-1] if draft.chance(0.6) else draft.pick(*whole.indices)
    outer = Scope(whole.batched, {i: axis for i, axis in whole.indices.items() if i != along})
    before, inside, after, targets = [], [], [], []
    for _ in range(draft.pick(1, 2, 2, 3)):
        kind = draft.pick("float", "float", "int")
        dtype = draft.pick("int32", "int64", "uint8") if kind == "int" else None
        target = draft.target(kind, outer.indices.values(), outer.batched, dtype)
        element, term = target.at(*outer.indices), anchored(draft, kind, whole, draft.pick(0, 0, 1))
        total = element if draft.chance(0.3) else draft.fresh("total")
        if total != element or draft.chance(0.5):
            before.append(f"{total} = {draft.pick('0', '0', '1', read(draft, kind, outer))}")
        step = draft.pick(*["{0} += {1}"] * 3, "{0} = {0} + {1}", "{0} = max({0}, {1})", "{0} -= {1}")
        step = step.format(total, term)
        inside += [f"if {_mask(draft, whole)[1]}:", f"    {step}"] if draft.chance(0.25) else [step]
        after += [f"{element} = {draft.pick('{}', '{} // 3' if kind == 'int' else '{} / 3').format(total)}"]
        targets.append(target)
    body = [*before, f"for {along} in {span(draft, whole.indices[along], outer)}:"]
    body += [*(f"    {line}" for line in inside), *after]
    if draft.chance(0.3):
        targets.append(spread := draft.target("float", whole.indices.values(), whole.batched))
        value = f"{read(draft, 'float', whole, whole=True)} - {targets[0].at(*outer.indices)} % 4"
        value = value if targets[0].kind == "int" else value.removesuffix(" % 4")
        body += [
            f"for {along} in range({whole.indices[along]}):",
            f"    {spread.at(*whole.indices)} = {value}",
        ]
    draft.add(_nest(outer, body), *targets)


def time_steps(draft):
    """Two tensors that take turns under a loop over time, perhaps with a total for each step."""
    scope = _space(draft, (1, 2, 2), "float")
    now = _define(draft, "float", scope, anchored(draft, "float", scope, 0), "T")
    later = draft.target("float", scope.indices.values(), scope.batched, "T")
    t, along = draft.fresh("step"), draft.pick(*scope.indices)
    axis = scope.indices[along]
    others = (f"max({along} - 1, 0)", f"({along} + 1) % ({axis})", f"min({along} + 1, {axis} - 1)")
    near = [now.at(*(o if i == along else i for i in scope.indices)) for o in draft.random.sample(others, 2)]
    here, there = now.at(*scope.indices), later.at(*scope.indices)
    forward, back = [f"{there} = 0.4 * ({' + '.join(near)}) + 0.1 * {here}"], [f"{here} = {there}"]
    lines, targets = [], [now, later]
    if draft.chance(0.5):
        change = draft.fresh("change")
        lines.append(f"{change} = 0.0")
        forward.append(draft.pick("{0} += {1}", "{0} = max({0}, {1})").format(change, f"abs({there})"))
        back = [f"{here} = {there} / (1 + {change})"]
    lines += [*_nest(scope, forward).splitlines(), *_nest(scope, back).splitlines()]
    draft.add(_nest(Scope(indices={t: draft.pick("3", draft.attr("steps", "2"))}), lines), *targets)


def iterate(draft):
    """Each element takes its own number of steps."""
    scope = _space(draft, (0, 1, 2), "float")
    a, b, k = draft.fresh("a"), draft.fresh("b"), draft.fresh("k")
    count = draft.target("int", scope.indices.values(), scope.batched, "int32")
    last = draft.target("float", scope.indices.values(), scope.batched)
    inner = scope.with_locals(a, b)
    limit = draft.attr("limit", "6")
    head = draft.pick([f"for {k} in range({limit}):"], [f"{k} = 0", f"while {k} < {limit}:", f"    {k} += 1"])
    skip = [f"    if {a} > 0.9:", f"        {a} -= 0.8", "        continue"] * draft.chance(0.4)
    body = [
        f"{a}, {b} = {read(draft, 'float', scope, whole=True)}, T(0)",
        *head,
        *skip,
        *[f'    assert {k} <= {limit}, "too many steps"'] * draft.chance(0.3),
        f"    if {draft.pick(f'abs({a}) + {b} > 2.1', f'{a} * {a} < 0.03')}:",
        "        break",
        f"    if {expression(draft, 'bool', inner, 0)}:",
        f"        {a}, {b} = {fill(draft, f'0.7 * {a} + 0.3 * F', inner, 1)}, {b} + 0.2 * abs({a})",
        "    else:",
        f"        {b} += 0.1 * {k}",
        f"    {count.at(*scope.indices)} += 1",
        f"{last.at(*scope.indices)} = {a} - {b}",
    ]
    draft.add(_nest(scope, body), count, last)


def scatter(draft):
    kind = draft.pick("float", "float", "int")
    scope = _space(draft, (1, 1, 2), kind)
    first, *rest = scope.indices
    bins = draft.pick(*draft.sizes, "4")
    axes = [bins, *(scope.indices[index] for index in rest)]
    value = anchored(draft, kind, scope, draft.pick(0, 1))
    start = draft.pick("zeros", "input", "definition")
    dtype = "T" if kind == "float" else draft.pick("int32", "int64", "uint8")
    if start == "input":
        target = draft.updater(draft.input(kind, axes, scope.batched, dtype))
    elif start == "definition":
        whole = Scope(scope.batched, dict(zip("ij", axes, strict=False)))
        target = _define(draft, kind, whole, expression(draft, kind, whole, 0), dtype)
    else:
        target = draft.target(kind, axes, scope.batched, dtype)

    slot = draft.input("index", [scope.indices[first]], scope.batched and draft.chance(0.5)).read(first)
    body = []
    if draft.chance(0.2):
        slot = f"({first} * 7 + 3) % {bins}"
    elif draft.chance(0.3):
        body, slot = [f"{(local := draft.fresh('slot'))} = {slot}"], local
    element = target.at(slot, *rest)
    store = draft.pick(
        *[f"{element} += {value}"] * 2, f"{element} = max({element}, {value})", f"{element} = {value}"
    )
    body += [f"if {expression(draft, 'bool', scope, 0)}:", f"    {store}"] if draft.chance(0.3) else [store]
    draft.add(_nest(scope, body), target)


def update(draft):
    """In place. The old values stay readable: by neighbours, by reductions and by later statements."""
    scope = _space(draft, (0, 1, 1, 2, 2), "float")
    olds = [draft.input("float", scope.indices.values(), scope.batched) for _ in range(draft.pick(1, 1, 2))]
    for old in olds:
        other = draft.pick(*olds)
        terms = [other.read(*scope.indices), expression(draft, "float", scope, draft.pick(0, 1, 2))]
        if scope.indices and draft.chance(0.5):
            along, sign = draft.pick(*scope.indices), draft.pick("-", "+")
            neighbour = other.read(*(f"{i} {sign} 1" if i == along else i for i in scope.indices))
            terms.append(f"({neighbour} if 0 <= {along} {sign} 1 < {scope.indices[along]} else 0)")
        new = draft.updater(old)
        draft.add(f"{new.at(*scope.indices)} = 0.9 * {' + '.join(terms)}", new)


def relax(draft):
    """A loop that reads what its earlier iterations wrote."""
    scope = _space(draft, (1, 2), "float")
    target = draft.updater(draft.input("float", scope.indices.values(), scope.batched, "T"))
    along = draft.pick(*scope.indices)
    axis = scope.indices[along]
    other = draft.pick(f"max({along} - 1, 0)", f"({along} + 1) % ({axis})", f"{axis} - 1 - {along}", "0")
    here, there = target.at(*scope.indices), target.at(*(other if i == along else i for i in scope.indices))
    body = draft.pick(
        [f"{here} = 0.5 * ({here} + {there}) + {read(draft, 'float', scope)}"],
        [f"if {here} > {there}:", f"    {here}, {there} = {there}, {here}"],
    )
    sweeps = Scope(indices={draft.fresh("sweep"): "2"} if draft.chance(0.4) else {})
    draft.add(_nest(sweeps.with_indices(scope.indices), body), target)


def compact(draft):
    """An output whose length the data decides."""
    scope = Scope(indices={"i": draft.pick(*draft.sizes)})
    size, count = draft.fresh("Kept"), draft.fresh("count")
    draft.dims[size] = f"{{at_most: {scope.indices['i']}}}"
    target = draft.target("hidden", [size], False, "T")
    target.is_output = True
    source = draft.input("float", scope.indices.values())
    body = [
        f"if {source.read('i')} > 0.25:",
        f"    {target.at(count)} = {anchored(draft, 'float', scope, 1)}",
        f"    {count} += 1",
    ]
    draft.add(f"{count} = 0\n{_nest(scope, body)}\n{size} = {count}", target)


def complex_values(draft):
    """A map, a reduction, a contraction, a recurrence or an update in a loop; then perhaps a real measure."""
    scope = _space(draft, (1, 1, 2, 2, 3), "complex")
    *outer, last = scope.indices
    form = draft.pick("map", "map", "reduction", "contraction", "recurrence", "loop")
    target = draft.target("complex", scope.indices.values(), scope.batched)
    if form == "loop":
        target = draft.updater(draft.input("complex", scope.indices.values(), scope.batched))
    here, value = target.at(*scope.indices), anchored(draft, "complex", scope, draft.pick(1, 2, 3))
    if form == "reduction":
        value = f"{value} + {reduction(draft, 'complex', scope, draft.pick(0, 1))}"
    elif form == "contraction":
        k, axis = draft.fresh("k"), draft.axis()
        left = draft.input("complex", [*map(scope.indices.get, outer), axis], scope.batched).read(*outer, k)
        right = draft.input(draft.pick("complex", "complex", "float"), [axis, scope.indices[last]])
        value = f"sum({left} * {right.read(k, last)} for {k} in range({axis})) + {value}"
    elif form == "recurrence":
        value += f" + ((0.3 + 0.4j) * {target.at(*outer, f'{last} - 1')} if {last} > 0 else 0)"
    if form == "loop":
        held, there = draft.fresh("held"), target.at(*outer, f"{last} // 2")
        draft.add(
            _nest(scope, [f"{held} = {value}", f"{held} *= 1 - 2j", f"{here} = 0.5j * {there} + {held}"]),
            target,
        )
    else:
        draft.add(f"{here} = {value}", target)
    if draft.chance(0.4):
        measure = draft.pick("abs({})", "{}.real", "{}.imag", "angle({} ** 2 / 99 + 1)")
        _define(draft, "float", scope, measure.format(target.read(*scope.indices)))


def steps_with_definitions(draft):
    stepping(
        draft, (elementwise, reduce_axes, normalise, contraction, stencil_chain, attention, scatter, totals)
    )


SHAPES = {
    elementwise: 10,
    reduce_axes: 10,
    arg_reduce: 3,
    normalise: 4,
    statistics: 6,
    inline_statistic: 2,
    totals: 5,
    time_steps: 2,
    steps_with_definitions: 4,
    sweep: 2,
    trials: 1,
    contraction: 6,
    window: 4,
    stencil_chain: 4,
    attention: 3,
    triangle: 2,
    narrow_product: 1,
    transposed_convolution: 1,
    ragged: 2,
    recurrence: 3,
    scan: 3,
    iterate: 2,
    scatter: 3,
    update: 3,
    relax: 1,
    compact: 1,
}
