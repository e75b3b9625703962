"""Damaged specs. Each must be accepted, or refused with a SpecError."""

import re
import traceback
from functools import cache
from random import Random

from opkiln import SpecError
from opkiln.graph.plan import Options
from opkiln.graph.reading import read_all
from opkiln.package.kernels import kernel_sources
from opkiln.target.devices import DeviceKind
from opkiln.target.isa import AVX2
from properties.statements import random_spec
from support import SPECS

TOKEN = re.compile(r"\.\.\.|[A-Za-z_]\w*|\d+\.?\d*(?:e-?\d+)?|\*\*|//|<<|>>|[<>=!+]=|\s+|.", re.DOTALL)
OPERATORS = ("+", "-", "*", "/", "//", "%", "**", "&", "|", "^", "<<", ">>", "<", "<=", "==", "!=", "=", "+=")
NUMBERS = (
    *("0", "1", "-1", "2", "0.5", "-0.0", "255", "1e400", "1e-400", "2147483648", "9223372036854775807"),
    *("-9223372036854775808", "18446744073709551615", "99999999999999999999999", "0x10", "1j", "1_000"),
)
WORDS = (
    *("sum", "max", "argmin", "any", "prod", "range", "random", "index", "exp", "abs", "fma", "nan", "inf"),
    *("bool", "int8", "uint8", "uint64", "int64", "float16", "bfloat16", "float64", "True", "None", "null"),
    *("for", "if", "else", "in", "not", "and", "def", "return", "break", "while", "lambda", "import"),
    *("Batch", "int", "double", "out", "axis", "self", "call", "_", "é", "default", "updates", "at_most"),
)
FRAGMENTS = (
    *("...", "()", "[]", "{}", "[", "]", "(", ")", "{", "}", ",", ":", ": ", "- ", "|", ">", "#", "'", '"'),
    *(
        "\n",
        "\n  ",
        "\t",
        "\r",
        "\0",
        "\ufeff",
        "\u2028",
        "&a ",
        "*a",
        "<<: ",
        "!!set ",
        "? ",
        "\n---\n",
        "\\",
    ),
    *("*/", "{{ x }}", '"""', "%s", "~", ";", "@"),
)


@cache
def library_specs():
    return [path.read_text(encoding="utf-8") for path in sorted(SPECS.rglob("*.yaml"))]


def mutated_spec(seed):
    random = Random(seed)
    text = random.choice(library_specs()) if random.random() < 0.5 else random_spec(seed)
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        mutate = random.choices([_swap_alike, _edit_tokens, _edit_lines, _edit_text], [6, 2, 2, 1])[0]
        text = mutate(text, random) or text
    return text


def check_mutation(seed, folder):
    """Returns whether the spec was accepted."""
    text, path = mutated_spec(seed), folder / "mutated.yaml"
    path.write_text(text, encoding="utf-8", newline="")
    try:
        for op in read_all([path]):
            kernel_sources(op, DeviceKind.CPU, AVX2, Options())
    except SpecError as error:
        assert error.diagnostics and str(error), f"seed {seed}: an empty SpecError\n\n{text}"
        return False
    except Exception:
        raise AssertionError(
            f"seed {seed}: {traceback.format_exc(limit=-4)}\n{text}\n"
            f"to repeat, in tests/: python -m properties mutations --first {seed} --count 1\n"
        ) from None
    return True


def _swap_alike(text, random):
    """A token for another of its class, which often leaves a spec that gets past the parser."""
    tokens = TOKEN.findall(text)
    keys = {place for place in range(len(tokens) - 1) if tokens[place + 1] == ":"}
    places = [place for place, token in enumerate(tokens) if token[0].isalnum() or token in OPERATORS]
    place = random.choice([place for place in places if place not in keys] or [0])
    names = [token for token in tokens if token[0].isalpha()]
    alike = [name for name in names if len(name) == len(tokens[place])]
    if tokens[place] in OPERATORS:
        options = OPERATORS
    else:
        options = (
            NUMBERS if tokens[place][0].isdigit() else random.choice([alike, alike, names, WORDS, NUMBERS])
        )
    tokens[place] = random.choice(options or WORDS)
    return "".join(tokens)


def _edit_tokens(text, random):
    tokens = TOKEN.findall(text)
    return "".join(_edit(tokens, [*WORDS, *NUMBERS, *OPERATORS, *FRAGMENTS], random))


def _edit_lines(text, random):
    lines = text.splitlines(keepends=True)
    foreign = random.choice(library_specs()).splitlines(keepends=True)
    shifted = [shift for line in lines for shift in (f"    {line}", line[2:])]
    return "".join(_edit(lines, foreign + shifted, random))


def _edit_text(text, random):
    if random.random() < 0.2:
        return text[: random.randrange(len(text))]
    return "".join(_edit(list(text), FRAGMENTS, random))


def _edit(parts, spares, random):
    """Drops, doubles, moves, replaces or inserts one part."""
    place, spare = random.randrange(len(parts)), random.choice(spares)
    part = parts.pop(place)
    replacement = random.choice([[], [part, part], None, [spare], [spare, part]])
    if replacement is None:
        place, replacement = random.randint(0, len(parts)), [part]
    return parts[:place] + replacement + parts[place:]
