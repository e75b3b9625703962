"""`explain` says why, at the spec's line and in its names."""

import pytest

from opkiln.backends.cpu import explain
from opkiln.frontend import read_ops
from opkiln.resources import STANDARD_LIBRARY
from opkiln.target.isa import AVX2

HEAD = "op: f\ninputs: {x: 'float32[N, N]', at: 'int64[N]'}\nworkspaces: {w: 'float32[N, N]'}\n"


def first_plan(path):
    (op,) = read_ops([path])
    return explain(op, AVX2)["kernels"][0]["plans"][0]


@pytest.fixture
def reasons(write_spec):
    def find(output, *lines):
        body = "".join(f"  {line}\n" for line in lines)
        plan = first_plan(write_spec(f"{HEAD}outputs: {{y: {output}}}\ncompute: |\n{body}"))
        return [*(reason for nest in plan["nests"] for reason in nest["why"]), *plan["why"]]

    return find


def test_a_recurrence_names_its_own_tensor(reasons):
    found = reasons("'float32[N]'", "w[a, b] = x[a, b]", "y[t] = w[t, 0] + (y[t - 1] if t > 0 else 0)")
    assert found == [
        "line 7: the loop over `t` is scalar and on one thread:"
        " two iterations may touch the same element of `y`"
    ]


def test_an_updated_input_goes_by_the_name_in_the_body(reasons):
    found = reasons("{updates: x}", "w[a, b] = 1", "for n in range(N):", "    y[at[n], 0] *= w[n, n] + n")
    assert any(reason.startswith("line 7: the loop over `n`") and "of `y`" in reason for reason in found)


def test_a_stored_workspace_says_who_reads_it(reasons):
    found = reasons("'float32[N, N]'", "w[a, b] = exp(x[a, b])", "y[a, b] = w[a, b] + w[b, a]")
    assert found == [
        "line 6: `w` is stored in full: `y` reads it in several places,"
        " and no loop holds all its writes and reads"
    ]


@pytest.mark.parametrize("name", ["add_layer_norm", "softmax", "adam", "nearest_centroid", "sparse_adam"])
def test_library_ops_that_promise_no_temporaries_store_none(name):
    plan = first_plan(next(STANDARD_LIBRARY.rglob(f"{name}.yaml")))
    assert "full" not in [entry["storage"] for entry in plan["memory"]]
