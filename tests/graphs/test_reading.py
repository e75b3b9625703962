"""Graph specs that are right: shapes, edges and values, by the reference evaluator against NumPy."""

import itertools
import subprocess
import sys
import textwrap

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from opkiln.graph.model import Role, Scheme
from opkiln.graph.reading import read_all
from opkiln.ir.expressions import Const, Var
from opkiln.ir.text import spell
from opkiln.reference import Refused, compute
from opkiln.spec.dtypes import DType
from support import SPECS

# Few dtypes keep these quick to check. They hide the standard library's ops of the same names.
OPS = """
op: add
types: {T: [float32, float64]}
inputs: {a: "T[...]", b: "T[...]"}
outputs: {y: "T[...]"}
compute: |
  y[...] = a[...] + b[...]
---
op: scale
types: {T: [float32, float64]}
attrs: {by: 2.0}
inputs: {x: "T[...]"}
outputs: {y: "T[...]"}
compute: |
  y[...] = by * x[...]
---
op: bump
inputs: {w: "float32[...]", by: {type: "float32[...]", default: 1}}
outputs: {new_w: {updates: w}}
compute: |
  new_w[...] = w[...] + by[...]
"""


@pytest.fixture
def read(tmp_path):
    """Gives the last graph of a text."""

    def read(text):
        (tmp_path / "spec.yaml").write_text(f"{OPS}---\n{textwrap.dedent(text)}")
        return read_all([tmp_path / "spec.yaml"])[-1]

    return read


def run(op, attrs=None, variant=0, **inputs):
    return compute(op.programs[variant], inputs, attrs)


def ramp(*shape, dtype=np.float32):
    return np.arange(np.prod(shape, dtype=int), dtype=dtype).reshape(shape)


def shapes(op):
    return {port.name: ", ".join(("...",) * port.batched + port.shape_text) for port in op.signature.outputs}


def requirements(op):
    return [requirement.source.text for requirement in op.signature.requirements]


def names(op):
    return [node.name for node in op.graphs[0].nodes]


def graph(inputs, *nodes, outputs=None, head=""):
    """Without `outputs`, each node is one."""
    outputs = outputs or ", ".join(f"{name}: {name}" for name in (node.partition(":")[0] for node in nodes))
    lines = "".join(f"  {node}\n" for node in nodes)
    return f"graph: g\n{head}\ninputs: {{{inputs}}}\nnodes:\n{lines}outputs: {{{outputs}}}\n"


def view(name, op, x, attrs=""):
    return f"{name}: {{op: {op}, inputs: {{x: {x}}}, attrs: {{{attrs}}}}}"


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_nodes_come_in_any_order_and_attrs_are_expressions(read):
    op = read("""
        graph: g
        types: {T: [float32, float64]}
        attrs: {gain: 3.0}
        inputs: {x: "T[..., D]", b: "T[D]"}
        nodes:
          last: {op: scale, inputs: {x: sum.y}, attrs: {by: gain / D}}
          sum: {op: add, inputs: {a: first, b: b}}
          first: {op: scale, inputs: {x: x}, attrs: {by: 1 + 1}}
        outputs: {y: last, same: x}
    """)
    assert (names(op), shapes(op)) == (["first", "sum", "last"], {"y": "..., D", "same": "..., D"})
    assert op.signature.outputs[0].dtype == "T"
    assert op.graphs[0].nodes[0].call.arguments == {Var("by", DType.FLOAT64): Const(2.0, DType.FLOAT64)}
    x, b = ramp(2, 3, 4, dtype=np.float64), ramp(4, dtype=np.float64)
    same(run(op, {"gain": 2.0}, 1, x=x, b=b)["y"], (2 * x + b) / 2)


def test_only_the_library_files_that_are_needed_are_read(read):
    op = read(graph('x: "float32[N]"', view("a", "relu", "x"), view("b", "scale", "a")))
    assert (set(op.ops), op.files) == ({"relu", "scale"}, (SPECS / "activations/relu.yaml",))


def test_specs_without_graphs_import_no_graph_code():
    code = (
        "import sys; from opkiln.graph.reading import read_all; read_all(sys.argv[1:]);"
        "print(sorted(name for name in sys.modules if 'graph' in name))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code, SPECS / "activations/relu.yaml"], text=True
    )
    assert printed.strip() == "['opkiln.graph', 'opkiln.graph.reading']"


@pytest.mark.parametrize(
    ("written", "folded"),
    [
        ("(H + 2 - 3) // 1 + 1", "H"),
        ("4 * N // 4", "N"),
        ("N * H * 8 // (N * H)", "8"),
        ("(H - 1) * (N + 2) // (N + 2) + 1", "H"),
        ("((H + 1) // 2 + 1) // 2", "(H + 3) // 4"),
        ("(6 * H + 3) // 4", "(3 * H + 1) // 2"),
        ("(4 * H + 7) % 2", "1"),
        ("min(H, 2 * H) + max(N, 0)", "H + N"),
        ("3 * (D // 3)", "D"),
        ("H // 4 * 4 + H % 4", "H"),
        ("(8 * N + H % 4) // 16", "N // 2"),
        ("M", "2 * N"),
        ("Half + Half", "2 * (H // 2)"),
    ],
)
def test_sizes_are_folded(read, written, folded):
    head = "dims: {Half: H // 2}\nrequires: [D % 3 == 0, M == 2 * N]"
    nodes = view("a", "broadcast", "one", f'shape: ["{written}"]')
    op = read(graph('x: "float32[N, H, D, M]", one: "float32[]"', nodes, head=head))
    assert shapes(op) == {"a": folded}


def test_folding_keeps_every_value(read):
    rng = np.random.default_rng(0)

    def expression(depth):
        if not depth:
            return rng.choice(["A", "B", "k", str(rng.integers(-4, 9))])
        left, right = expression(depth - 1), expression(rng.integers(depth))
        divisor = rng.choice([-3, 2, 3, 4, 6])
        forms = ["({0} + {1})", "({0} - {1})", "({0} * {1})", "({0} // {2})", "({0} % {2})"]
        forms += ["({0} // {2})", "min({0}, {1})", "max({0}, {1})", "({2} if {0} <= {1} else 1)"]
        return rng.choice([*forms, "({2} if {0} == {1} else 1)"]).format(left, right, divisor)

    texts = [expression(3) for _ in range(60)]
    nodes = (view(f"n{n}", "scale", "x", f'by: "{text}"') for n, text in enumerate(texts))
    op = read(graph('x: "float32[A, B]"', *nodes, outputs="y: n0", head="attrs: {k: 0}"))
    for node in op.graphs[0].nodes:
        (folded,) = map(spell, node.call.arguments.values())
        for a, b, k in itertools.product((0, 1, 2, 7), (0, 3, 12), (-5, 0, 4)):
            scope = {"A": a, "B": b, "k": k, "float64": float}
            assert eval(folded, scope) == eval(texts[int(node.name[1:])], scope)


def test_requirements_of_nodes_become_the_graphs_own_once(read):
    conv = "{0}: {{op: conv2d, inputs: {{x: {1}, weight: w}}}}".format
    op = read(graph('x: "float32[N, 1, H, 9]", w: "float32[1, 1, 3, 3]"', conv("a", "x"), conv("b", "a")))
    assert shapes(op) == {"a": "N, 1, H - 2, 7", "b": "N, 1, H - 4, 5"}
    assert requirements(op) == [
        "H >= 5, for node 'b' (conv2d requires H + 2 * pad >= KH and W + 2 * pad >= KW)"
    ]
    with pytest.raises(Refused, match="H >= 5"):
        run(op, x=ramp(1, 1, 4, 9), w=ramp(1, 1, 3, 3))


def test_sizes_that_only_may_be_equal_are_checked_at_run_time(read):
    nodes = view("flat", "reshape", "x", "shape: [-1]"), "sum: {op: add, inputs: {a: flat, b: v}}"
    op = read(graph('x: "float32[N, D]", v: "float32[K]"', *nodes))
    same(run(op, x=ramp(2, 3), v=ramp(6))["sum"], 2 * ramp(6))
    with pytest.raises(Refused, match="for node 'sum'"):
        run(op, x=ramp(2, 3), v=ramp(5))


def test_heads_split_and_merge(read):
    op = read(
        graph(
            'x: "float32[B, S, D]"',
            view("split", "reshape", "x", "shape: [B, S, heads, -1]"),
            view("moved", "transpose", "split", "axes: [0, 2, 1, 3]"),
            view("merged", "reshape", "split", "shape: [B, S, -1]"),
            head="attrs: {heads: 2}",
        )
    )
    assert shapes(op) == {
        "split": "B, S, heads, D // heads",
        "moved": "B, heads, S, D // heads",
        "merged": "B, S, D",
    }
    x = ramp(2, 3, 6)
    results = run(op, {"heads": 3}, x=x)
    same(results["moved"], x.reshape(2, 3, 3, 2).transpose(0, 2, 1, 3))
    same(results["merged"], x)
    for heads in (0, 4):
        with pytest.raises(Refused, match="for node 'split'"):
            run(op, {"heads": heads}, x=x)


def test_sizes_that_keep_growing_get_names(read):
    nodes = [f"n{n + 1}: {{op: shrink, inputs: {{x: n{n}}}}}" for n in range(12)]
    shrink = """
        op: shrink
        inputs: {x: "float32[N]"}
        dims: {M: N - N % 3 + N // 7 % 2}
        outputs: {y: "float32[M]"}
        compute: |
          y[m] = m
        ---
    """
    op = read(textwrap.dedent(shrink) + graph('n0: "float32[N]"', *nodes, outputs="y: n12"))
    length = 50
    for _ in range(12):
        length = length - length % 3 + length // 7 % 2
    assert len(shapes(op)["y"]) < 300
    same(run(op, n0=ramp(50))["y"], ramp(length))


def test_reshape_broadcast_and_transpose(read):
    op = read(
        graph(
            'x: "float32[N, 4, 6]", c: "float32[4, 1]", t: "float32[..., 2, 3]"',
            view("a", "reshape", "x", "shape: [2 * N, 1, 3, 4]"),
            view("b", "reshape", "x", "shape: [-1, 8]"),
            view("d", "broadcast", "c", "shape: [N, 4, 5]"),
            view("e", "transpose", "x"),
            view("f", "transpose", "t", "axes: [..., -1, -2]"),
            view("h", "reshape", "t", "shape: [..., -1]"),
            view("i", "broadcast", "c", "shape: [..., 4, 2]"),
        )
    )
    x, c, t = ramp(3, 4, 6), ramp(4, 1), ramp(2, 2, 2, 3)
    expected = [
        x.reshape(6, 1, 3, 4),
        x.reshape(-1, 8),
        np.broadcast_to(c, (3, 4, 5)),
        x.T,
        t.swapaxes(-1, -2),
    ]
    expected += [t.reshape(2, 2, 6), np.broadcast_to(c, (2, 2, 4, 2))]
    for actual, wanted in zip(run(op, x=x, c=c, t=t).values(), expected, strict=True):
        same(actual, wanted)


def test_slices_with_constant_bounds_are_pythons(read):
    bounds = [None, 2, -2, 2**63 - 1, -(2**63)]
    every = [slice(*each) for each in itertools.product(bounds, bounds, (None, 2, -1, -3))]
    for cases in (every[:50], every[50:]):
        attrs = (f"axis: 1, start: {s.start}, stop: {s.stop}, step: {s.step}" for s in cases)
        nodes = (view(f"n{n}", "slice", "x", text.replace("None", "null")) for n, text in enumerate(attrs))
        op = read(graph('x: "float32[2, N]"', *nodes))
        for x in (ramp(2, 0), ramp(2, 1), ramp(2, 7)):
            for actual, case in zip(run(op, x=x).values(), cases, strict=True):
                same(actual, x[:, case])


def test_slices_with_run_time_bounds_are_pythons(read):
    nodes = view("a", "slice", "x", "start: i, stop: j, step: k"), view("b", "slice", "x", "step: k")
    op, x = read(graph('x: "float32[N]"', *nodes, head="attrs: {i: 0, j: 0, k: 1}")), ramp(5)
    for i, j, k in itertools.product((-9, -2, 0, 3, 9), (-9, -1, 2, 9), (-2, 1, 3)):
        results = run(op, {"i": i, "j": j, "k": k}, x=x)
        same(results["a"], x[i:j:k])
        same(results["b"], x[::k])
    with pytest.raises(Refused, match="k != 0"):
        run(op, {"k": 0}, x=x)


def test_shifted_slices_have_one_size(read):
    nodes = view("a", "slice", "x", "start: 1"), view("b", "slice", "x", "stop: -1")
    op = read(
        graph(
            'x: "float32[N]"',
            *nodes,
            "c: {op: add, inputs: {a: a, b: b}}",
            view("d", "slice", "c", "start: 1"),
        )
    )
    assert (shapes(op)["d"], requirements(op)) == ("max(N - 2, 0)", [])


@pytest.mark.parametrize("count", [1, 3, 70])
def test_concat(read, count):
    parts = list(itertools.islice(itertools.cycle("ab"), count))
    op = read(graph('a: "float32[N, 2]", b: "float32[N, M]"', view("y", "concat", parts, "axis: -1")))
    arrays = {"a": ramp(3, 2), "b": -ramp(3, 4)}
    same(run(op, **arrays)["y"], np.concatenate([arrays[part] for part in parts], axis=-1))


def test_axis_and_keyword_types(read):
    nodes = view("a", "cumsum", "x", "axis: 0"), view("b", "reduce_sum", "x", "axis: -2")
    op = read(graph('x: "float32[2, N, 4]"', *nodes, view("c", "cast", "x", "To: int64")))
    x = ramp(2, 3, 4)
    for actual, wanted in zip(
        run(op, x=x).values(), (x.cumsum(0), x.sum(-2), x.astype("int64")), strict=True
    ):
        same(actual, wanted)


def test_choices_pick_programs_and_sizes(read):
    op = read("""
        op: tile
        attrs: {times: {choices: [1, 2, 4]}, mode: {choices: [keep, negate]}}
        inputs: {x: "float32[N]"}
        outputs: {y: "float32[times * N]"}
        compute: |
          y[i] = x[i % N] if mode == "keep" else -x[i % N]
        ---
        graph: g
        attrs: {n: {choices: [1, 2]}, sign: {choices: [negate, keep]}}
        inputs: {x: "float32[N]"}
        nodes:
          a: {op: tile, inputs: {x: x}, attrs: {times: 2 * n, mode: sign}}
          b: {op: reshape, inputs: {x: x}, attrs: {shape: [-1, "2 if sign == 'keep' else 1"]}}
        outputs: {a: a, b: b}
    """)
    for variant, (n, sign) in enumerate(itertools.product((1, 2), (-1, 1))):
        results = run(op, variant=variant, x=ramp(4))
        same(results["a"], sign * np.tile(ramp(4), 2 * n))
        same(results["b"], ramp(4).reshape(-1, 2 if sign > 0 else 1))
    assert run(op, variant=0, x=ramp(3))["b"].shape == (3, 1)
    with pytest.raises(Refused, match="N % 2 == 0"):
        run(op, variant=1, x=ramp(3))


def test_an_at_most_size_reaches_the_outputs(read):
    op = read("""
        op: positive
        inputs: {x: "float32[N]"}
        dims: {N2: {at_most: N}}
        outputs: {y: "float32[N2]"}
        compute: |
          for n in range(N):
              if x[n] > 0:
                  y[N2] = x[n]
                  N2 += 1
        ---
        graph: inner
        inputs: {x: "float32[N]"}
        nodes: {p: {op: positive, inputs: {x: x}}}
        outputs: {y: p}
        ---
        graph: g
        inputs: {x: "float32[N2]"}
        nodes:
          a: {op: positive, inputs: {x: x}}
          minus: {op: scale, inputs: {x: x}, attrs: {by: -1}}
          b: {op: inner, inputs: {x: minus}}
        outputs: {a: a, b: b}
    """)
    results = run(op, x=np.float32([1, -2, 3]))
    assert {name: array.tolist() for name, array in results.items()} == {"a": [1, 3], "b": [2]}


def test_constants(read, tmp_path):
    half = ramp(2, 2).astype(ml_dtypes.bfloat16)
    save_file({"fc.weight": ramp(2, 3), "half": half, "none": ramp(0, 2)}, tmp_path / "w.safetensors")
    np.save(tmp_path / "big_endian.npy", np.asfortranarray(ramp(2, 3).astype(">i4")))
    np.save(tmp_path / "half.npy", half)
    np.savez_compressed(tmp_path / "w.npz", first=ramp(2), second=np.array(True))
    op = read("""
        graph: g
        types: {T: [float32, float64]}
        constants:
          fc.weight: {type: "T[2, 3]", file: w.safetensors}
          b: {type: "bfloat16[2, 2]", file: w.safetensors, key: half}
          c: {type: "int32[2, 3]", file: big_endian.npy}
          d: {type: "bfloat16[2, 2]", file: half.npy}
          e: {type: "bool[]", file: w.npz, key: second}
          f: {type: "uint64[2]", value: [18446744073709551615, 1]}
          h: {type: "T[2]", value: 0.1}
          i: {type: "float32[0, 2]", value: []}
          none: {type: "float32[0, 2]", file: w.safetensors}
        outputs: {a: fc.weight, b: b, c: c, d: d, e: e, f: f, h: h, i: i, j: none}
    """)
    expected = [ramp(2, 3, dtype=np.float64), half, ramp(2, 3, dtype=np.int32), half, np.array(True)]
    expected += [np.uint64([2**64 - 1, 1]), np.full(2, 0.1), ramp(0, 2), ramp(0, 2)]
    for actual, wanted in zip(run(op, variant=1).values(), expected, strict=True):
        same(actual, wanted)
    mapped = op.graphs[0].constants["fc.weight"].array
    assert not mapped.flags.owndata and not mapped.flags.writeable
    assert {file.name for file in op.files} == {"w.safetensors", "big_endian.npy", "half.npy", "w.npz"}


def test_edges_decide_which_version_a_reader_sees(read):
    op = read("""
        graph: g
        inputs: {w: "float32[N]", other: "float32[N]"}
        nodes:
          late: {op: scale, inputs: {x: w}, after: [second.new_w]}
          second: {op: bump, inputs: {w: w, by: w}, after: between}
          between: {op: scale, inputs: {x: first}}
          first: {op: bump, inputs: {w: w}, after: [early]}
          early: {op: scale, inputs: {x: w}}
          unseen: {op: bump, inputs: {w: other}}
        outputs: {early: early, between: between, late: late, final: w, again: first}
    """)
    ports = [(port.name, port.updates, port.hidden) for port in op.signature.outputs[3:]]
    assert ports == [("final", "w", False), ("again", None, False), ("new_other", "other", True)]
    w = ramp(3)
    expected = 2 * w, 2 * (w + 1), 4 * (w + 1), 2 * (w + 1), 2 * (w + 1), w + 1
    for actual, wanted in zip(run(op, w=w, other=w).values(), expected, strict=True):
        same(actual, wanted)


INNER = """
graph: inner
attrs: {gain: 1.0}
inputs: {x: "float32[..., D]", b: {type: "float32[D]", default: 5}, w: "float32[]"}
requires: ["all(b[d] >= 0 for d in range(D))"]
constants: {one: {type: "float32[]", value: 1}}
nodes:
  back: {op: slice, inputs: {x: x}, attrs: {axis: -1, step: -1}}
  sum: {op: add, inputs: {a: back, b: b}, device: cpu, component: [adding]}
  out: {op: scale, inputs: {x: sum}, attrs: {by: gain}}
  count: {op: bump, inputs: {w: w, by: one}}
outputs: {y: out, same: x}
---
"""


def test_nested_graphs_are_flattened(read):
    op = read(
        INNER
        + graph(
            'x: "float32[2, N, 3]", b: "float32[3]", calls: "float32[]"',
            "p: {op: inner, inputs: {x: x, w: calls}, attrs: {gain: N},"
            " device: [cuda, any], component: c, host: h}",
            "q: {op: inner, inputs: {x: p.y, b: b, w: calls}}",
            "r: {op: bump, inputs: {w: p.same}}",
            outputs="y: q.y, r: r, kept: x, n: calls",
        )
    )
    nodes = {node.name: node for node in op.graphs[0].nodes}
    assert (list(map(str, nodes["p/out"].devices)), nodes["p/out"].host) == (["cuda", "cpu", "opencl"], "h")
    assert (list(map(str, nodes["p/sum"].devices)), nodes["p/sum"].component) == (["cpu"], ("c", "adding"))
    assert len(op.graphs[0].constants) == 1
    x, b = ramp(2, 4, 3), ramp(3)
    expected = (4 * (x[..., ::-1] + 5))[..., ::-1] + b, x + 1, x, np.array(2, np.float32)
    for actual, wanted in zip(run(op, x=x, b=b, calls=ramp()).values(), expected, strict=True):
        same(actual, wanted)
    with pytest.raises(ValueError, match=r"b\[d\] >= 0"):
        run(op, x=x, b=-b, calls=ramp())


def test_control_edges_and_schemes_pass_into_nested_graphs(read):
    inner = graph('x: "float32[N]"', view("a", "scale", "x"), view("b", "scale", "a"), outputs="y: b")
    op = read(
        inner.replace("graph: g", "graph: twice")
        + "---\n"
        + graph(
            'x: "float32[N]"',
            "q: {op: twice, inputs: {x: x}, after: p, parallel: {scheme: split_by_batch}}",
            "p: {op: twice, inputs: {x: x}}",
        )
    )
    nodes = [(node.name, node.after, node.parallel and node.parallel.scheme) for node in op.graphs[0].nodes]
    split = Scheme.SPLIT_BY_BATCH
    assert nodes == [("p/a", (), None), ("p/b", (), None), ("q/a", ("p/b",), split), ("q/b", (), split)]


def conversions(op):
    return [node.op for node in op.graphs[0].nodes if node.role is Role.CONVERSION]


def test_formats_pass_through_element_wise_nodes(read):
    inputs = 'a: {type: "float32[N, H, W, C]", format: NHWC}, b: {type: "float32[N, C, H, W]", format: NCHW}'
    nodes = "sum: {op: add, inputs: {a: a, b: b}}", view("big", "scale", "sum")
    op = read(graph(inputs, *nodes, outputs="y: {from: big, format: HWCN}, z: sum"))
    assert conversions(op) == ["nchw_to_nhwc", "nhwc_to_hwcn"]
    assert [port.format for port in op.signature.outputs] == ["HWCN", "NHWC"]
    a, b = ramp(2, 3, 4, 5), ramp(2, 5, 3, 4)
    same(run(op, a=a, b=b)["y"], 2 * (a + b.transpose(0, 2, 3, 1)).transpose(1, 2, 3, 0))


def test_a_nested_graph_gets_the_format_that_its_nodes_take(read):
    nodes = view("a", "scale", "x"), "c: {op: conv2d, inputs: {x: a, weight: w}}"
    inner = graph('x: "float32[N, C, H, W]", w: "float32[C, C, 1, 1]"', *nodes, outputs="y: c")
    inputs = 'x: {type: "float32[1, 2, 2, 2]", format: NHWC}, w: "float32[2, 2, 1, 1]"'
    outer = graph(inputs, "b: {op: block, inputs: {x: x, w: w}}", outputs="y: {from: b, format: NHWC}")
    op = read(f"{inner.replace('graph: g', 'graph: block')}---\n{outer}")
    x, w = ramp(1, 2, 2, 2), ramp(2, 2, 1, 1)
    same(run(op, x=x, w=w)["y"], 2 * x @ w[:, :, 0, 0].T)


def test_blocked_values_keep_their_padding_at_zero(read):
    inputs = 'x: {type: "float32[N, 3, H, W]", format: NC1HWC0}, b: "float32[3, 1, 1]"'
    op = read(graph(inputs, "s: {op: add, inputs: {a: x, b: b}}", outputs="y: s, z: {from: s, format: NCHW}"))
    plain, b = ramp(2, 3, 2, 2), ramp(3, 1, 1) + 1

    def blocked(array):
        return np.pad(array.transpose(0, 2, 3, 1), [(0, 0)] * 3 + [(0, 13)])[:, None]

    results = run(op, x=blocked(plain), b=b)
    same(results["y"], blocked(plain + b))
    same(results["z"], plain + b)


def test_blocked_ports_take_their_sizes_from_the_graph(read):
    op = read("""
        op: channel_sum
        inputs: {x: {type: "float32[N, C, H, W]", format: FRACTAL_Z}}
        outputs: {y: "float32[N, H, W]"}
        compute: |
          y[n, h, w] = sum(x[n, c, h, w] for c in range(C)) + C
        ---
        graph: g
        inputs: {x: {type: "float32[N, H, 2, K]", format: NHWC}}
        nodes: {s: {op: channel_sum, inputs: {x: x}}}
        outputs: {y: s}
    """)
    x = ramp(2, 3, 2, 17)
    same(run(op, x=x)["y"], x.sum(-1) + 17)


def test_a_gradient_may_be_a_graph_that_uses_the_same_graphs(read):
    op = read("""
        op: same
        gradient: back
        inputs: {x: "float32[N]"}
        outputs: {y: "float32[N]"}
        compute: |
          y[n] = x[n]
        ---
        graph: forth
        inputs: {x: "float32[N]"}
        nodes: {a: {op: same, inputs: {x: x}}}
        outputs: {y: a}
        ---
        graph: back
        inputs: {d_y: "float32[N]"}
        nodes: {a: {op: forth, inputs: {x: d_y}}}
        outputs: {d_x: a}
    """)
    assert set(op.ops) == {"forth", "same"}


def test_chains_stay_together(read):
    weights = [view(f"w{n}", "scale", "w") for n in (2, 1, 0)]
    layers = [f"x{n + 1}: {{op: add, inputs: {{a: w{n}, b: x{n}}}}}" for n in range(3)]
    op = read(
        graph(
            'x0: "float32[N]", w: "float32[N]"', *weights, *layers, view("s", "scale", "x1"), outputs="y: x3"
        )
    )
    assert names(op) == ["w0", "x1", "s", "w1", "x2", "w2", "x3"]


def test_a_long_chain_in_reverse_order(read):
    count = sys.getrecursionlimit() + 100
    nodes = [f"layer.{n + 1}: {{op: bump, inputs: {{w: layer.{n}}}}}" for n in reversed(range(count))]
    op = read(graph('x: "float32[N]"', *nodes, view("layer.0", "scale", "x"), outputs="y: layer.0"))
    assert names(op) == [f"layer.{n}" for n in range(count + 1)]
    assert op.graphs[0].outputs == {"y": f"layer.{count}/new_w"}
