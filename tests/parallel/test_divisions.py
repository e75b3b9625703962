"""Which bodies allow which schemes, and what the others are told. Nothing here is compiled."""

import textwrap

import pytest

from opkiln import SpecError
from opkiln.graph.parallel import divide
from opkiln.graph.parallel.model import BatchSplit, LengthSplit, Lookup, Pooling, RowUpdate
from opkiln.graph.reading import read_all

BATCH = "{scheme: split_by_batch}"
LENGTH = "{scheme: split_by_length, key: keys, length: lengths}"
SHARD = "{scheme: shard, key: keys}"

INPUTS = {
    "x": "float32[N, D]",
    "table": "float32[Rows, D]",
    "keys": "int64[L]",
    "lengths": "int32[S]",
    "weights": "float32[L]",
    "other": "int64[L]",
}
END = "end[s] = lengths[s] + (end[s - 1] if s > 0 else 0)\n"
RUN = "for k in range(end[s] - lengths[s], end[s])"
IN_PLACE = "{updates: table}"


@pytest.fixture
def division(tmp_path):
    """The division of an op that takes all of `INPUTS`, in a graph of one node."""

    def of(parallel, output, body, more=""):
        workspaces = ", ".join(f'{name}: "int64[S]"' for name in ("end", "start") if f"{name}[" in body)
        inputs = "inputs:\n" + "".join(f"  {name}: {kind}\n" for name, kind in INPUTS.items())
        op = f"op: mine\n{inputs}outputs:\n  y: {output}\n{more}\n"
        op += f"workspaces: {{{workspaces}}}\n" * bool(workspaces)
        op += f"compute: |\n{textwrap.indent(body, '  ')}\n" * bool(body)
        wiring = ", ".join(f"{name}: {name}" for name in INPUTS)
        node = f"nodes:\n  it:\n    op: mine\n    inputs: {{{wiring}}}\n    parallel: {parallel}\n"
        (tmp_path / "spec.yaml").write_text(f"{op}---\ngraph: whole\n{inputs}{node}outputs:\n  y: it\n")
        (node,) = read_all([tmp_path / "spec.yaml"])[-1].graphs[0].nodes
        return divide(node.call, node.parallel)

    return of


def test_only_the_ports_that_follow_the_leading_axis_are_cut(division):
    split = division(BATCH, "float32[N, Rows]", "y[n, r] = sum(x[n, d] * table[r, d] for d in range(D))")
    assert isinstance(split, BatchSplit)
    assert (split.rows.axes, split.origin) == ({"x": -2, "y": -2}, None)


def test_a_loop_may_have_the_rows_inside_and_locals_of_its_own(division):
    body = "for d in range(D):\n  for n in range(N):\n    a = x[n, d]\n    a += 1\n    y[n, d] = a"
    assert division(BATCH, "float32[N, D]", body).rows.axes == {"x": -2, "y": -2}


@pytest.mark.parametrize(
    "body",
    [
        END + f"y[s] = sum(weights[k] {RUN})",
        END + f"y[s] = sum(weights[k] * (k - end[s]) {RUN} if k < end[s] - 1)",
        END + "y[s] = sum(weights[k] for k in range(end[s - 1] if s > 0 else 0, end[s]))",
        END + "y[s] = weights[end[s] - 1] if lengths[s] > 0 else 0",
        END + "start[s] = end[s] - lengths[s]\ny[s] = max(weights[k] for k in range(start[s], end[s]))",
        "start[s] = sum(lengths[t] for t in range(s))\n"
        "y[s] = sum(weights[start[s] + j] for j in range(lengths[s]))",
        END + f"for s in range(S):\n  {RUN}:\n    y[s] += weights[k]",
    ],
)
def test_segments_are_recognised_however_they_are_spelt(division, body):
    split = division(LENGTH, "float32[S]", body)
    assert isinstance(split, LengthSplit)
    assert split.segments.axes == {"lengths": -1, "y": -1}
    assert split.keys.axes == {"keys": -1, "weights": -1, "other": -1}


@pytest.mark.parametrize(
    ("output", "body", "kind", "per_key"),
    [
        (
            "float32[D]",
            "y[d] = sum(weights[k] * table[keys[k], d] for k in range(L))",
            Pooling,
            "keys weights",
        ),
        ("float32[D]", "y[d] = sum(weights[0] * table[keys[k], d] for k in range(L))", Pooling, "keys"),
        ("float32[D]", "y[d] = prod(table[keys[k], d] for k in range(keys[0]))", Pooling, ""),
        ("int64[D]", "y[d] = argmax(table[keys[k], d] for k in range(L))", Lookup, None),
        ("float32[D]", "y[d] = sum(table[keys[k], d] * table[keys[0], d] for k in range(L))", Lookup, None),
        ("float32[L]", "y[k] = sum(table[keys[k], d] for d in range(D))", Lookup, None),
        (IN_PLACE, "for k in range(L):\n  y[keys[k], 0] *= other[0]", RowUpdate, "keys weights"),
        (
            IN_PLACE,
            "for k in range(L):\n for d in range(D):\n  y[keys[k], d] *= weights[k]",
            RowUpdate,
            "keys other weights",
        ),
    ],
)
def test_shards_reduce_their_rows_where_they_can(division, output, body, kind, per_key):
    found = division(SHARD, output, body)
    assert isinstance(found, kind)
    assert per_key is None or found.per_key == tuple(per_key.split())


@pytest.mark.parametrize(
    ("parallel", "output", "body", "reason"),
    [
        (BATCH, "float32[N]", "y[n] = x[n, 0] + (y[n - 1] if n else 0)", "`y` is read at another position"),
        (BATCH, "float32[N]", "y[n] = x[N - 1 - n, 0]", "`x` is read at another position"),
        (BATCH, "float32[N]", "y[n] = sum(x[n, 0] * x[j, 0] for j in range(N))", "`x` is read at another"),
        (BATCH, "float32[D]", "y[d] = sum(x[n, d] for n in range(N))", "no input follows the leading axis"),
        (BATCH, "float32[]", "y[()] = x[0, 0]", "`y` has no axis to split along"),
        (BATCH, "float32[L]", "for k in range(L):\n  y[keys[k]] += 1", "`y` is written at any position"),
        (BATCH, "float32[L]", "a = 0.0\nfor k in range(L):\n  a += weights[k]\n  y[k] = a", "`a` carries"),
        (BATCH, "float32[L]", "for k in range(L):\n  if keys[k]:\n    break\n  y[k] = 1", "`break` ends"),
        (LENGTH, "float32[S]", "y[s] = weights[lengths[s]]", "`weights` is read where it may be outside"),
        (
            LENGTH,
            "float32[S]",
            END + "y[s] = weights[end[s] - 1]",
            "`weights` is read where it may be outside",
        ),
        (LENGTH, "float32[S]", END + f"y[s] = sum(weights[k] * k {RUN})", "the position of a key"),
        (LENGTH, "int64[S]", END + f"y[s] = argmax(weights[k] {RUN})", "the position of a key"),
        (LENGTH, "float32[S]", END + f"y[s] = sum(weights[k] {RUN}) / L", "of all segments or keys"),
        (LENGTH, "float32[S]", END + f"y[s] = sum(weights[k] {RUN}) + s", "the number of a segment"),
        (
            LENGTH,
            "float32[S]",
            END + f"y[s] = sum(weights[k] {RUN}) / end[S - 1]",
            "`end` is read for another",
        ),
        (LENGTH, "float32[D]", "y[d] = lengths[0]", "does not belong to single segments"),
        (SHARD, "float32[L]", "y[k] = table[keys[k] + 1, 0]", "no tensor has `keys[…]` itself"),
        (SHARD, "float32[L]", "y[k] = table[keys[k], 0] + table[0, 0]", "at a row that `keys` does not name"),
        (SHARD, "float32[L]", "y[k] = table[keys[k], 0] + x[keys[k], 0]", "whose lengths may differ"),
        (SHARD, IN_PLACE, "for k in range(L):\n  y[keys[k], other[k]] += 1", "only one shard would notice"),
        (SHARD, IN_PLACE, "for k in range(L):\n  y[keys[k], 0] = y[keys[0], 0]", "one key at a time"),
        (SHARD, IN_PLACE, "a = 0.0\nfor k in range(L):\n  a += 1\n  y[keys[k], 0] = a", "`a` carries"),
    ],
)
def test_a_refusal_names_its_cause(division, parallel, output, body, reason):
    with pytest.raises(SpecError) as refusal:
        division(parallel, output, body)
    (diagnostic,) = refusal.value.diagnostics
    assert reason in diagnostic.message
    assert diagnostic.message.startswith("node `it` cannot use")
    assert "parallel" in diagnostic.location.text


@pytest.mark.parametrize(
    ("body", "more", "reason"),
    [
        ("y[k] = weights[k]", "requires:\n- sum(weights[k] for k in range(L)) > 0", "more than one position"),
        ("", "passthrough:\n- {language: c, function: 'y[0] = 1;'}", "has no `compute`"),
        ("y[k] = 1", "passthrough:\n- {language: c, function: 'y[0] = 1;', effects: true}", "has `effects`"),
    ],
)
def test_more_than_the_statements_can_rule_a_scheme_out(division, body, more, reason):
    with pytest.raises(SpecError, match=reason):
        division(BATCH, "float32[L]", body, more)
