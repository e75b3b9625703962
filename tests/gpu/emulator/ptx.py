"""Rewrites inline PTX as calls of machine.h, by each statement's own text and operands."""

import re

_STRING = r'"[^"]*"'
_NESTED = r"[^()]*"
for _ in range(4):
    _NESTED = rf"(?:[^()]|\({_NESTED}\))*"
_STATEMENT = re.compile(rf"\basm(?: volatile)? ?\(\s*((?:{_STRING}\s*)+)({_NESTED})\);")
_BINDING = re.compile(rf'"([=+]?)[a-z]"\s*\(({_NESTED})\)')
_OPERAND = re.compile(r"\{[^}]*\}|\[[^]]*\]|[^,\s]+")

_PRODUCT = r"mma\.sync\.aligned\.m16n8k{}\.row\.col\.{sum}\.({})\.({})\.{sum}"
_FRAGMENTS = "{d,d,d,d} {s,s,s,s} {s,s} {s,s,s,s}"
# An instruction, its destinations and sources, and the call that emulates it.
_INSTRUCTIONS = [
    (_PRODUCT.format(16, "b?f16", r"\1", sum="f32"), _FRAGMENTS, "mma(own, {0}, {1})"),
    (_PRODUCT.format(8, "tf32", "tf32", sum="f32"), _FRAGMENTS, "mma(own, {0}, {1})"),
    (_PRODUCT.format(32, "[su]8", "[su]8", sum="s32"), _FRAGMENTS, "mma(own, {0}, {1})"),
    *(
        (
            rf"ldmatrix\.sync\.aligned\.m8n8\.x{count}{modifier}\.shared\.b16",
            f"{{{','.join('d' * count)}}} [s]",
            f"ldmatrix(own, {count}, {int(bool(modifier))})",
        )
        for count in (1, 2, 4)
        for modifier in ("", r"\.trans")
    ),
    (r"cp\.async\.c[ag]\.shared\.global", "[s] [s] s s", "copy_async(own)"),
    (r"cp\.async\.commit_group", "", "commit_group(own)"),
    (r"cp\.async\.wait_group", "s", "wait_group(own)"),
    (r"dp4a\.([su])32\.([su])32", "d s s s", "dp4a(own, {0}8, {1}8)"),
    (r"cvt\.f32\.(b?f16)", "d s", "convert(own, F32, {0}, 1)"),
    (r"cvt\.rn\.(b?f16)\.f32", "d s", "convert(own, {0}, F32, 1)"),
    (r"cvt\.rn\.(b?f16)x2\.f32", "d s s", "convert(own, {0}, F32, 2)"),
    (r"cvt\.rna\.tf32\.f32", "d s", "convert(own, TF32, F32, 1)"),
]


def emulated(source):
    return _STATEMENT.sub(_rewritten, source)


def _rewritten(statement):
    text = "".join(part.strip('"') for part in re.findall(_STRING, statement[1]))
    opcode, _, rest = text.removesuffix(";").partition(" ")
    operands = [re.sub(r"\s", "", each) for each in _OPERAND.findall(rest)]
    layout, call = _meaning(opcode)
    if re.sub(r"%?\d+", "x", " ".join(operands)) != re.sub("[ds]", "x", layout):
        raise SystemExit(f"`{text}` must have the operands {layout}")

    bindings = _BINDING.findall(statement[2])
    values = {"d": [], "s": []}
    for role, operand in zip(re.findall("[ds]", layout), re.findall(r"%?\d+", rest), strict=True):
        access, value = bindings[int(operand[1:])] if operand.startswith("%") else ("", operand)
        if access == {"d": "", "s": "="}[role]:
            raise SystemExit(f"`{text}` has the wrong constraint on {operand}")
        values[role].append(value)
    sources = ", ".join(f"emulator::to_word({value})" for value in values["s"])
    stores = "".join(
        f"emulator::from_word({value}, ptx_own.out[{n}]); " for n, value in enumerate(values["d"])
    )
    own = f"emulator::Operands ptx_own = {{{{{sources}}}, {{}}, __builtin_return_address(0)}};"
    work = f"{{ using namespace emulator; emulator::{call.replace('own', 'ptx_own')}; }}"
    return f"{{ {own} {work} {stores}}}" + "\n" * statement[0].count("\n")


def _meaning(opcode):
    for pattern, layout, call in _INSTRUCTIONS:
        if match := re.fullmatch(pattern, opcode):
            return layout, call.format(*(group.upper() for group in match.groups()))
    raise SystemExit(f"the emulator does not know the instruction {opcode}")
