"""Every key of an op, and the messages for getting one wrong."""

import math
import re

import jsonschema
import pytest

from opkiln.resources import TEMPLATES
from opkiln.spec import limits, schema
from opkiln.spec.dtypes import DType

HEAD = "op: f\ninputs:\n  x: float32[N]\noutputs:\n  y: float32[N]\n"
SPEC = HEAD + "compute: |\n  y[i] = x[i]\n"

EVERYTHING = """\
version: 1
op: everything
doc: |
  Has */ and {{ x }}.
types:
  T: [float32, bfloat16]
attrs:
  bins: {type: int, doc: How many.}
  scale: {type: float, default: 1 / sqrt(D)}
  gain: {type: float, default: 2}
  causal: {default: false}
  tile: {choices: [4, 8]}
inputs:
  x: {type: "T[N, D]", format: NHWC, doc: Data.}
  bias: {type: "T[D]", default: -.inf}
workspaces:
  h: {type: "T[N]", materialize: false}
outputs:
  new_x: {updates: x}
dims:
  Four: 4
  Kept: {at_most: N * D}
requires:
  - N > 0
passthrough:
  - language: c
    function: return 0;
    logical_type: Nothing
    isa: avx2
    preamble: "#include <math.h>"
    libraries: [m]
    effects: true
  - {language: cuda, function: ";", threads: [N, 2], block: 256}
examples:
  - {doc: Given., attrs: {tile: 8}, types: {T: bfloat16}, inputs: {x: [[1, .nan]]}, outputs: {new_x: 2}}
  - sizes:
      ...: [2, 3]
      N: 0
    ranges: {x: [-1e-3, N]}
gradient: everything_back
"""


def values(texts):
    return [text.value for text in texts]


def table(entries):
    return {entry.name.value: entry.value for entry in entries}


def test_declarations(read_op):
    op = read_op(EVERYTHING)
    assert (op.doc, op.gradient.value, op.compute) == ("Has */ and {{ x }}.", "everything_back", None)
    assert op.types[0].dtypes == (DType.FLOAT32, DType.BFLOAT16)
    assert [(attr.type, attr.default and repr(attr.default.value)) for attr in op.attrs] == [
        ("int", None),
        ("float", "'1 / sqrt(D)'"),
        ("float", "2.0"),
        ("bool", "False"),
        (None, None),
    ]
    assert (op.attrs[0].doc, values(op.attrs[4].choices)) == ("How many.", [4, 8])
    x, bias = op.inputs
    assert (x.type.value, x.format.value, x.doc, bias.default.value) == (
        "T[N, D]",
        "NHWC",
        "Data.",
        -math.inf,
    )
    assert (op.workspaces[0].materialize, op.outputs[0].updates.value) == (False, "x")
    assert [(dim.value.value, dim.at_most) for dim in op.dims] == [("4", False), ("N * D", True)]
    assert values(op.requires) == ["N > 0"]


def test_passthrough(read_op):
    c, cuda = read_op(EVERYTHING).passthrough
    texts = [c.language, c.function, c.logical_type, c.isa, c.preamble, *c.libraries]
    assert values(texts) == ["c", "return 0;", "Nothing", "avx2", "#include <math.h>", "m"]
    assert (c.effects, cuda.effects) == (True, False)
    assert (values(cuda.threads), values(cuda.block)) == (["N", "2"], ["256"])


def test_examples(read_op):
    given, drawn = read_op(EVERYTHING).examples
    assert (given.doc, table(given.attrs), table(given.types)) == ("Given.", {"tile": 8}, {"T": "bfloat16"})
    assert (repr(table(given.inputs)), table(given.outputs)) == ("{'x': [[1, nan]]}", {"new_x": 2})
    assert (table(drawn.sizes), drawn.batch.value) == ({"N": 0}, (2, 3))
    assert values(table(drawn.ranges)["x"]) == ["-0.001", "N"]


def test_a_section_with_its_entries_commented_out_is_empty(read_op):
    assert read_op(SPEC + "attrs:\n  # eps: 1\nrequires:\n") == read_op(SPEC)


def added(text, expected):
    return SPEC + text + "\n", expected


def as_input(text, expected):
    return SPEC.replace("x: float32[N]", text), expected


MISTAKES = [
    added("atrs: {a: 1}", "8:1 [atrs] unknown key `atrs` | did you mean `attrs`?"),
    added("description: a", "8:1 [description] unknown key `description` | did you mean `doc`?"),
    added("types: {T: [flaot32]}", "8:13 [flaot32] unknown dtype `flaot32` | did you mean `float32`?"),
    added("types: {T: [double]}", "8:13 [double] unknown dtype `double` | did you mean `float64`?"),
    added("types: {T: [int8, int8]}", "8:19 [int8] `types.T` lists `int8` twice | remove one of the two"),
    added(
        "types: {T: []}",
        "8:12 [[]] `types.T` is empty | list its dtypes in brackets, such as `[float32, float64]`",
    ),
    added(
        "attrs: {a: '1e-5'}",
        "8:12 ['1e-5'] `attrs.a` must be a number, a bool or a mapping, not the text `1e-5`"
        " | remove the quotes",
    ),
    added(
        "attrs: {a: {type: int, default: 1.0}}",
        "8:33 [1.0] `a` has type int, but its default is the float `1.0`"
        " | write an integer, or change the type to `float`",
    ),
    added(
        "attrs: {a: 9223372036854775808}",
        "8:12 [9223372036854775808] `9223372036854775808` does not fit in an int attr, which is an int64"
        " | use a number below 2**63, or a float",
    ),
    added(
        "attrs: {a: {default: N}}",
        "8:9 [a] `attrs.a` has no `type` | add `type: int`, `type: float` or `type: bool`, or give `choices`",
    ),
    added("attrs: {a: {choises: [b]}}", "8:13 [choises] unknown key `choises` | did you mean `choices`?"),
    added(
        "attrs: {a: {choices: [b, c], default: c}}",
        "8:30 [default] unknown key `default` | remove it, and put the default first in `choices`",
    ),
    added(
        "attrs: {a: {choices: [b, 1]}}",
        "8:26 [1] the choices of `a` mix names and numbers | use only names, or only numbers",
    ),
    added(
        "dims: {M: 2.0}",
        "8:11 [2.0] `dims.M` must be text, an integer or a mapping, not `2.0`"
        " | write an expression such as `N // 2`, or `{at_most: N}`",
    ),
    added(
        "requires: N > 0",
        "8:11 [N > 0] `requires` must be a list, not the text `N > 0`"
        " | put each condition on its own line, after `- `",
    ),
    added(
        "passthrough: [{language: cdua, function: a}]",
        "8:26 [cdua] unknown language `cdua` | did you mean `cuda`?",
    ),
    added(
        "passthrough:\n  - language: c",
        "9:5 [language: c] `passthrough[0]` has no `function`"
        " | give each entry a `language` and a `function`",
    ),
    added(
        "passthrough: [{language: c, function: a, block: 2}]",
        "8:42 [block] `block` means nothing to a `c` body | remove it: it is for `cuda` and `opencl` bodies",
    ),
    added(
        "examples: [inputs: {x: [[1, 2], [3]]}]",
        "8:33 [[3]] `x` is ragged: this is a list of 1, but the first is a list of 2"
        " | give every list at one depth the same length",
    ),
    added(
        "examples: [inputs: {x: [nan]}]",
        "8:25 [nan] `x` must hold numbers, not the text `nan` | YAML spells it `.nan`",
    ),
    added(
        "examples: [sizes: {N: -1}]",
        "8:23 [-1] `examples[0].sizes.N` must be at least 0, not -1 | write a size, such as `16`",
    ),
    added(
        "examples: [ranges: {x: [1, 1]}]",
        "8:24 [[1, 1]] this range is empty"
        " | write `[low, high]` with low below high; high itself is never drawn",
    ),
    added(
        "version: 2\nnew_key: 1",
        "8:10 [2] this spec is version 2, but this opkiln reads only version 1 | upgrade opkiln",
    ),
    added("version: 0", "8:10 [0] `version` must be 1, not `0` | write `version: 1`, or leave it out"),
    as_input("x: {type: a, format: NHCW}", "3:24 [NHCW] unknown format `NHCW` | did you mean `NHWC`?"),
    as_input(
        "x: {type: a, updates: y}",
        "3:16 [updates] unknown key `updates` | remove it: only an output can have `updates`",
    ),
    as_input(
        "x: {type: a, doc: b, c}",
        "3:24 [c] unknown key `c` | inside `{...}`, put text that holds a comma in quotes",
    ),
    as_input(
        "a.b: float32[N]",
        "3:3 [a.b] `a.b` is not a valid name"
        " | use ASCII letters, digits and `_`, and do not start with a digit",
    ),
    as_input(
        "- x: float32[N]",
        "2:1 [inputs] `inputs` must be a mapping, not a list"
        " | write one indented `x: float32[N]` per input, with no `-`",
    ),
    (
        SPEC.replace("op: f", "op: LayerNorm"),
        "1:5 [LayerNorm] `LayerNorm` is not a snake_case name | did you mean `layer_norm`?",
    ),
    (
        HEAD,
        "1:5 [f] this op has no `compute`"
        " | add `compute: |` with the body indented below it, or a `passthrough`",
    ),
    (
        "graph: g\nnodes: {}\n",
        "1:8 [g] this graph has no `outputs`"
        " | under `outputs:`, write one indented `y: node` per output, with no `-`",
    ),
    (
        "theme: dark\n",
        "1:1 [theme: dark] this document is not a spec: it has no `op` key"
        " | move the file out of the spec folder, or start it with `op: my_op`",
    ),
    as_input(
        "\n  ".join(f"x{i}: int8[N]" for i in range(64)),
        "68:3 [y] this op has 65 inputs and outputs, and the limit is 64"
        " | stack tensors of one shape, or split the op",
    ),
    added(
        "attrs:" + "".join(f"\n  a{i}: 1" for i in range(33)),
        "41:3 [a32] this op has 33 attrs, and the limit is 32"
        " | pass some of them in a tensor, or split the op",
    ),
]


@pytest.mark.parametrize(("text", "expected"), MISTAKES, ids=[expected[:40] for _, expected in MISTAKES])
def test_a_mistake_gets_one_message(mistakes, text, expected):
    assert mistakes(text) == [expected]


def test_all_mistakes_are_reported_and_the_rest_is_kept(read):
    specs = read(
        "op: f\n"
        "types: {T: [flaot32, int8], U: 3}\n"
        "attrs: {a: [1], b: 2}\n"
        "input:\n"
        "  x: {tpye: 'T[N]', format: NO}\n"
        "  z: 7\n"
        "workspaces: [h]\n"
        "outputs: {y: 'T[N]'}\n"
        "requires: [3, N > 0]\n"
        "compute: y[i] = x[i]\n"
    )
    assert [diagnostic.location.line for diagnostic in specs.diagnostics] == [2, 2, 3, 4, 5, 5, 6, 7, 9]
    (op,) = specs.ops
    assert [(entry.name.value, entry.dtypes) for entry in op.types] == [("T", (DType.INT8,)), ("U", None)]
    assert [(attr.name.value, attr.type) for attr in op.attrs] == [("a", None), ("b", "int")]
    assert [(x.name.value, x.type and x.type.value) for x in op.inputs] == [("x", "T[N]"), ("z", None)]
    assert (values(op.requires), op.compute.value) == (["N > 0"], "y[i] = x[i]")
    assert op.unreadable == {"workspaces", "requires"}


def test_any_value_in_any_place_is_read_or_reported(read):
    """Each value of the full spec is swapped for each kind of value, and neither crashes nor vanishes."""
    original = read(EVERYTHING).ops
    lines = EVERYTHING.split("\n")
    for number, line in enumerate(lines):
        if key := re.match(r"[ -]*[\w.]+:(?= [^|])", line):
            for value in ("[[]]", "{a: b}", "-1.5"):
                specs = read("\n".join([*lines[:number], f"{key[0]} {value}", *lines[number + 1 :]]))
                assert specs.diagnostics or specs.ops != original


def test_the_schema_is_valid_and_lists_every_dtype():
    jsonschema.Draft202012Validator.check_schema(schema())
    assert schema()["$defs"]["dtype"]["enum"] == list(DType)
    assert not re.search("oneOf|anyOf", str(schema()))


@pytest.mark.parametrize(
    "name", ["MAX_PORTS", "MAX_GRAPH_PORTS", "MAX_ATTRS", "MAX_SIZES", "MAX_CORE_RANK", "MAX_RANK"]
)
def test_limits_are_those_of_the_kernel_abi(name):
    header = (TEMPLATES / "runtime" / "opkiln.h").read_text()
    assert int(re.search(rf"#define OK_{name} (\d+)", header)[1]) == getattr(limits, name)
