"""What the passes over sequential loops make of small programs."""

import textwrap

import pytest

from opkiln.backends.cpu.explain import explain
from opkiln.frontend import read_ops
from opkiln.target.isa import AVX2


@pytest.fixture
def plans(write_spec):
    """`plans(ports, body)` are the op's plans, as `explain --json` gives them."""

    def described(ports, body):
        lines = "".join(f"  {line[8:]}\n" for line in body.splitlines())
        (op,) = read_ops([write_spec(f"op: f\nattrs: {{steps: 1}}\n{ports}\ncompute: |\n{lines}")])
        return explain(op, AVX2)["kernels"][0]["plans"]

    return described


IN_PLACE = 'inputs: {a0: "float32[N, N]"}\noutputs: {a: {updates: a0}}'


def test_a_time_step_is_one_pass_on_all_threads(plans):
    body = """
        for t in range(steps):
            a[i, j] = a[(i + 1) % N, j] - a[i, j]
    """
    ((callee, *_),) = plans(IN_PLACE, body)[0]["callees"]
    assert [nest["threads_over"] for nest in callee["nests"]] == [["i", "j"]]
    assert callee["memory"] == []


def test_a_product_in_a_step_is_tiled(plans):
    body = """
        for t in range(steps):
            a[i, j] = sum(a[i, k] * a[k, j] for k in range(N))
    """
    ((callee, *_),) = plans(IN_PLACE, body)[0]["callees"]
    assert "a tiled product" in callee["nests"][0]["notes"][0]


@pytest.mark.parametrize(("first", "lanes"), [("k + 1", 8), ("k", 1)])
def test_a_row_is_vectorised_if_it_never_reaches_its_pivot(plans, first, lanes):
    body = f"""
        for k in range(N):
            for j in range({first}, N):
                a[0, j] -= a[0, k]
    """
    (outer,) = plans(IN_PLACE, body)[-1]["nests"][-1]["loops"]
    assert [inner["lanes"] for inner in outer["loops"]] == [lanes]


@pytest.mark.parametrize(("first", "is_parallel"), [(0, True), (1, False)])
def test_scratch_is_private_only_if_each_iteration_fills_it(plans, first, is_parallel):
    ports = 'inputs: {x: "float32[M, N]"}\nworkspaces: {row: "float32[N]"}\noutputs: {y: "float32[M]"}'
    body = f"""
        for m in range(M):
            for n in range({first}, N):
                row[n] = x[m, n]
            for n in range(1, N):
                row[n - 1] += row[n] * row[n - 1]
            y[m] = sum(row[n] for n in range(N))
    """
    fused = next(plan for plan in plans(ports, body) if not plan["callees"])
    assert fused["nests"][-1]["threads_over"] == ["m"] * is_parallel


def test_a_loop_that_only_adds_into_a_total_is_cut_into_parts(after):
    body = """
        for p in range(P):
            s = x[p]
            while s > 1:
                s /= 2
            y += s
    """
    assert "for part in range(parts):" in after("separate", "x[P] -> y[]", body)


def test_rows_of_a_sweep_advance_side_by_side(after):
    body = """
        for i in range(1, N):
            for j in range(1, N):
                a[i, j] = a[i - 1, j] * a[i, j - 1] if j > 1 else 1
    """
    expected = """
        for i in range(1, N, 4):
            for j in range(1, N + 6):
                if 1 < i and i < N - 4 and 7 < j and j < N - 1:
                    for row in range(4):
                        x[i + row, j - 2 * row] = x[i + row - 1, j - 2 * row] * x[i + row, j - 2 * row - 1]
    """
    printed = after("skew", "x[N, N] -> a: {updates: x}", body)
    assert printed.startswith(textwrap.dedent(expected).strip())
    assert "if i + row < N and 0 < j - 2 * row and j - 2 * row < N:" in printed


@pytest.mark.parametrize(("pivot", "callees"), [("k", 2), ("N - 1", 0)])
def test_an_elimination_takes_panels_only_if_rows_read_nothing_but_their_pivot(plans, pivot, callees):
    body = f"""
        for k in range(N):
            for i in range(k + 1, N):
                for j in range(k + 1, N):
                    a[i, j] -= a[i, k] * a[{pivot}, j]
    """
    assert len(plans(IN_PLACE, body)[0].get("callees", ())) == callees
