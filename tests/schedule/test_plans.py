"""What the scheduler decides, as `explain` reports it. Values are tested elsewhere."""

import textwrap

import pytest

from opkiln.backends.cpu import explain
from opkiln.frontend import read_ops
from opkiln.graph.gradient import gradient_ops
from opkiln.resources import STANDARD_LIBRARY
from opkiln.target.isa import AVX2, AVX512


def first_plan(path, isa=AVX2):
    (op,) = read_ops([path])
    return explain(op, isa)["kernels"][0]["plans"][0]


def library_plan(name):
    return first_plan(next(STANDARD_LIBRARY.rglob(f"{name}.yaml")))


@pytest.fixture
def plan_of(tmp_path):
    def plan(inputs, output, body, more="", isa=AVX2):
        path = tmp_path / "op.yaml"
        ports = "".join(f"  {port}\n" for port in inputs)
        compute = textwrap.indent(textwrap.dedent(body).strip(), "  ")
        path.write_text(f"op: f\n{more}\ninputs:\n{ports}outputs:\n  {output}\ncompute: |\n{compute}\n")
        return first_plan(path, isa)

    return plan


def storage(plan):
    return {entry["name"]: entry["storage"] for entry in plan["memory"]}


def all_loops(loops):
    return [each for loop in loops for each in (loop, *all_loops(loop["loops"]))]


def vector_indices(loops):
    return {loop["index"] for loop in all_loops(loops) if loop["lanes"] > 1}


def is_tiled(plan):
    return any(loop["multiplies"] for nest in plan["nests"] for loop in all_loops(nest["loops"]))


def checks(plan):
    return [check for nest in plan["nests"] for check in nest["checks"]]


@pytest.mark.parametrize("name", ["bias_gelu", "add_layer_norm", "softmax", "adam", "adamw", "heat_step"])
def test_streaming_ops_are_one_threaded_pass_without_full_workspaces(name):
    plan = library_plan(name)
    (nest,) = plan["nests"]
    assert nest["threads_over"]
    assert vector_indices(nest["loops"])
    assert "full" not in storage(plan).values()


def test_nearest_centroid_never_stores_its_distances():
    plan = library_plan("nearest_centroid")
    assert storage(plan)["distance"] == "registers"
    assert vector_indices(plan["nests"][0]["loops"]) == {"n"}


def test_two_row_workspaces_that_meet_only_later_are_both_shrunk(plan_of):
    body = """
        a[n, d] = exp(x[n, d])
        b[n, d] = tanh(w[n, d])
        y[n, d] = a[n, d] * b[n, d] / sum(a[n, k] + b[n, k] for k in range(D))
    """
    workspaces = "workspaces:\n  a: float32[N, D]\n  b: float32[N, D]"
    plan = plan_of(["x: float32[N, D]", "w: float32[N, D]"], "y: float32[N, D]", body, workspaces)
    assert storage(plan) == {"a": "per thread", "b": "per thread"}


@pytest.mark.parametrize(
    "term",
    ["a[i, k] * b[k, j]", "a[k, i] * b[j, k]", "exp(a[i, k]) * b[k, j] * 2", "b[j, k] * a[i, k] * a[k, i]"],
)
def test_a_product_is_tiled_however_it_is_spelt(plan_of, term):
    body = f"y[i, j] = 0 if j > i else max(sum({term} for k in range(N)), 0)"
    assert is_tiled(plan_of(["a: float32[N, N]", "b: float32[N, N]"], "y: float32[N, N]", body))


@pytest.mark.parametrize("name", ["matmul", "fully_connected", "conv2d", "grouped_conv2d", "attention"])
def test_library_products_are_tiled(name):
    assert is_tiled(library_plan(name))


def test_a_last_axis_of_three_does_not_get_the_lanes():
    (nest,) = library_plan("gravity")["nests"]
    assert vector_indices(nest["loops"]) == {"i"}


def test_short_rows_get_lanes_across_rows():
    (nest,) = library_plan("softmax")["nests"]
    assert vector_indices(nest["loops"]) == {"d"}
    assert vector_indices(nest["short_rows"]["loops"]) == {"batch"}


def test_an_in_place_scatter_copies_no_table_and_has_threads():
    plan = library_plan("sparse_adam")
    assert "full" not in storage(plan).values()
    assert plan["nests"][-1]["threads_over"] == ["owner"]


@pytest.mark.parametrize(
    "value",
    [
        "x[N - 1 - i]",
        "x[(i + 1) % N]",
        "x[min(i + 1, N - 1)] + x[max(i - 1, 0)]",
        "x[i - 1] if i > 0 else 0",
        "0 if i == 0 else x[i - 1]",
        "x[i // 2]",
        "sum(x[k] for k in range(i))",
        "sum(x[i + k - 2] for k in range(5) if 0 <= i + k - 2 < N)",
    ],
)
def test_provable_subscripts_are_not_tested(plan_of, value):
    assert checks(plan_of(["x: float32[N]"], "y: float32[N]", f"y[i] = {value}")) == []


@pytest.mark.parametrize(
    "value",
    [
        "x[i + 1]",
        "x[i - 1] if i >= 0 else 0",
        "x[min(i + 1, N)]",
        "x[2 * i]",
        "x[i % (N + 1) + 1]",
        "x[i * i]",
    ],
)
def test_subscripts_that_can_leave_the_tensor_are_tested(plan_of, value):
    assert any(
        "of x" in check for check in checks(plan_of(["x: float32[N]"], "y: float32[N]", f"y[i] = {value}"))
    )


def gradient_nests(name):
    """By the input whose gradient each makes."""
    (gradient, *_), _ = gradient_ops(read_ops([next(STANDARD_LIBRARY.rglob(f"{name}.yaml"))]))
    plans = explain(gradient, AVX2)["kernels"][0]["plans"]
    return plans, {line.split()[-1]: nest for nest in plans[0]["nests"] for line in nest["statements"]}


@pytest.mark.parametrize("name", ["conv2d", "depthwise_conv2d"])
def test_the_gradients_of_a_window_have_lanes_along_the_image(name):
    _, nests = gradient_nests(name)
    assert "w" in vector_indices(nests["x"]["loops"])
    assert "j" in vector_indices(nests["weight"]["loops"])
    assert not {"n", "c"} & vector_indices(nests["x"]["loops"] + nests["weight"]["loops"])


def test_distances_between_all_rows_are_never_cut_into_parts():
    plans, _ = gradient_nests("pairwise_distance")
    assert not any("part" in nest["threads_over"] for plan in plans for nest in plan["nests"])


@pytest.mark.parametrize("isa", [AVX2, AVX512], ids=lambda isa: isa.name)
def test_a_light_recurrence_never_gathers_its_lanes_from_many_rows(plan_of, isa):
    body = "y[..., d] = x[..., d] + (y[..., d - 1] if d > 0 else 0)"
    (nest,) = plan_of(["x: float32[..., D]"], "y: float32[..., D]", body, isa=isa)["nests"]
    assert not vector_indices(nest["loops"])
