"""What a graph's build depends on, and what becomes of its weights."""

import json
import time

import numpy as np
import pytest

import opkiln
from opkiln.build import cache
from opkiln.build.api import load_ops
from opkiln.graph.reading import read_all

pytestmark = pytest.mark.usefixtures("quick_cc")

ROWS = cache.LARGE_BYTES // 4

LOOKUP = """\
op: lookup
inputs: {table: "float32[Rows]", at: "int64[N]"}
outputs: {y: "float32[N]"}
compute: |
  y[n] = 1 * table[at[n]]
"""

GRAPH = f"""\
graph: model
inputs: {{at: "int64[N]"}}
constants:
  table: {{type: "float32[{ROWS}]", file: table.npy}}
nodes:
  pick: {{op: lookup, inputs: {{table: table, at: at}}}}
outputs: {{y: pick}}
"""

AT = np.array([0, 5, ROWS - 1])


@pytest.fixture
def specs(tmp_path):
    folder = tmp_path / "specs"
    folder.mkdir()
    (folder / "lookup.yaml").write_text(LOOKUP)
    (folder / "model.yaml").write_text(GRAPH)
    np.save(folder / "table.npy", np.arange(ROWS, dtype=np.float32))
    return folder


def test_a_graph_is_rebuilt_when_its_weights_or_its_ops_change(specs):
    first = opkiln.load(specs, ops="model")
    assert opkiln.load(specs, ops="model") is first
    np.save(specs / "new.npy", -np.arange(ROWS, dtype=np.float32))
    (specs / "table.npy").write_bytes((specs / "new.npy").read_bytes())
    np.testing.assert_array_equal(opkiln.load(specs, ops="model").model(AT), -AT)
    (specs / "lookup.yaml").write_text(LOOKUP.replace("1 *", "2 *"))
    np.testing.assert_array_equal(opkiln.load(specs, ops="model").model(AT), -2 * AT)
    np.testing.assert_array_equal(first.model(AT), AT)


def test_large_weights_are_read_once_and_a_damaged_copy_is_restored(specs, tmp_path, monkeypatch):
    time.sleep(0.06)  # a file that has only just changed is not yet known by its times
    built = opkiln.build(specs, tmp_path / "out", ops="model")
    opkiln.load(specs, ops="model")
    [weights] = (path for path in built.folder.rglob("*") if path.stat().st_size >= cache.LARGE_BYTES)
    index = json.loads((built.folder / "weights/index.json").read_text())
    assert index == {"model": [f"weights/{weights.name}"]}
    hashed, file_digest = [], cache.file_digest
    monkeypatch.setattr(cache, "file_digest", lambda path: hashed.append(path) or file_digest(path))

    assert not opkiln.build(specs, built, ops="model").changed
    opkiln.load(specs, ops="model")
    assert not [path for path in hashed if weights.name in str(path) or "table.npy" in str(path)]

    whole = weights.read_bytes()
    weights.write_bytes(bytes(len(whole)))
    with pytest.warns(UserWarning, match="had changed, and is restored"):
        assert opkiln.build(specs, built, ops="model").changed
    assert weights.read_bytes() == whole


def test_graphs_with_the_same_kernel_share_it(specs, tmp_path):
    def kernels(*names):
        built = opkiln.build(specs, tmp_path / "-".join(names), ops=names, emit="c")
        return {path.name for path in (built.folder / "src/kernels").iterdir()}

    (specs / "twin.yaml").write_text(GRAPH.replace("model", "twin"))
    alone = {name for name in kernels("model") if "model" not in name}
    assert alone
    assert {name for name in kernels("model", "twin") if "model" not in name and "twin" not in name} == alone


def test_ops_that_are_already_read_can_be_loaded(specs):
    np.testing.assert_array_equal(load_ops(read_all([specs])[1:], fuse=False).model(AT), AT)


def test_an_error_in_a_nodes_passthrough_points_at_its_line(specs):
    body = "passthrough:\n  - language: c\n    function: |\n      return oops;\n"
    (specs / "lookup.yaml").write_text(LOOKUP.partition("compute")[0] + body)
    with pytest.raises(opkiln.SpecError, match=r"lookup\.yaml:7:14: the C compiler says: .*oops"):
        opkiln.load(specs, ops="model")
