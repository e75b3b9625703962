"""What the planner promises, and that the plans run."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

import opkiln
from graphs import dense
from graphs.specs import HELPERS, graph_text, launches, node, plan_of, read, transfers
from support import run_python

pytestmark = pytest.mark.usefixtures("quick_cc")

TEN_OPS = ["tanh", "negative", "exp", "sqrt", "sigmoid", "log", "absolute", "softplus", "relu", "silu"]


def chain(ops, **more):
    nodes = {f"n{at}": node(op, x=f"n{at - 1}" if at else "x") for at, op in enumerate(ops)}
    return graph_text(nodes, **more)


def layers(count, name="layers"):
    nodes = {}
    for at in range(count):
        nodes[f"fc{at}"] = node("fully_connected", x=f"act{at - 1}" if at else "x", weight="weight")
        nodes[f"act{at}"] = node("tanh", x=f"fc{at}")
    return graph_text(nodes, inputs={"x": "float32[B, D]", "weight": "float32[D, D]"}, name=name)


def crossing():
    """`x` goes to the device once, and `there` comes back once, though each has two readers."""
    nodes = {
        "left": node("exp", x="x", device="opencl"),
        "right": node("only_opencl", x="x"),
        "there": node("add", a="left", b="right", device="opencl"),
        "a": node("only_c", x="there"),
        "b": node("tanh", x="there", device="cpu"),
        "back": node("add", a="a", b="b"),
    }
    return HELPERS.split("---\n", 1)[1] + graph_text(nodes, name="crossing")


@pytest.fixture(scope="module")
def package(load_spec):
    return load_spec(chain(TEN_OPS, name="ten") + "---\n" + layers(100))


@pytest.fixture
def weight():
    return np.linalg.qr(np.random.default_rng(0).normal(size=(24, 24)))[0].astype(np.float32)


def test_ten_element_wise_nodes_are_one_kernel(package):
    op = read(chain(TEN_OPS))
    [launch] = launches(plan_of(op))
    assert launch.nodes == tuple(f"n{at}" for at in range(10))
    assert plan_of(op).slots == ()
    assert len(launches(plan_of(op, fuse=False))) == 10

    x = np.linspace(-3, 3, 101, dtype=np.float32)
    h = np.log1p(np.exp(np.abs(np.log(dense.sigmoid(np.sqrt(np.exp(-np.tanh(x))))))))
    np.testing.assert_allclose(package.ten(x), h * dense.sigmoid(h), rtol=1e-5)


def test_layer_norm_in_separate_nodes_is_one_kernel():
    column = {"shape": ["N", 1]}
    nodes = {
        "mean": node("reduce_mean", x="x"),
        "means": node("reshape", x="mean", attrs=column),
        "centred": node("subtract", a="x", b="means"),
        "squares": node("multiply", a="centred", b="centred"),
        "variance": node("reduce_mean", x="squares"),
        "padded": node("add", a="variance", b="eps"),
        "spread": node("sqrt", x="padded"),
        "spreads": node("reshape", x="spread", attrs=column),
        "normal": node("divide", a="centred", b="spreads"),
    }
    constants = {"eps": {"type": "float32[]", "value": 1e-5}}
    plan = plan_of(read(graph_text(nodes, inputs={"x": "float32[N, D]"}, constants=constants)))
    assert (len(plan.steps), plan.slots) == (1, ())


@pytest.mark.parametrize("fuse", [True, False])
def test_a_hundred_equal_layers_share_activations_and_kernels(fuse):
    plan = plan_of(read(layers(100)), fuse=fuse)
    assert len(launches(plan)) >= 100
    assert len(plan.slots) <= 3
    assert len({launch.kernel for launch in launches(plan)}) <= 3  # the first and the last touch ports


def test_groups_that_differ_only_in_names_share_a_kernel():
    nodes = {}
    for name in ("first", "second"):
        nodes[f"{name}_tanh"] = node("tanh", x=name)
        nodes[f"{name}_square"] = node("multiply", a=f"{name}_tanh", b=f"{name}_tanh")
    outputs = {"y": "first_square", "z": "second_square"}
    inputs = {"first": "float32[N]", "second": "float32[M]"}
    one, other = launches(plan_of(read(graph_text(nodes, outputs, inputs))))
    assert one.kernel == other.kernel
    assert [size.name for each in (one, other) for size in each.call.arguments.values()] == ["N", "M"]


def test_a_hundred_layers_give_numpys_result(package, weight):
    x = expected = np.random.default_rng(1).normal(size=(9, 24)).astype(np.float32)
    for _ in range(100):
        expected = np.tanh(expected @ weight.T.astype(np.float64))
    np.testing.assert_allclose(package.layers(x, weight), expected, atol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="asks glibc")
def test_a_bound_graph_allocates_nothing(package):
    """In a process of its own, since both counts take in every thread."""
    script = """
        import ctypes, pickle, sys, tracemalloc
        import numpy as np

        class MallocInfo(ctypes.Structure):
            _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped e f used g h".split()]

        count_memory = ctypes.CDLL(None).mallinfo2
        count_memory.restype = MallocInfo
        layers = pickle.loads(bytes.fromhex(sys.argv[1]))
        context = layers.bind(np.ones((4096, 24), np.float32), np.eye(24, dtype=np.float32))
        context.run()
        output, before = context.outputs[0], count_memory()
        tracemalloc.start()
        context.run()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        after = count_memory()
        assert context.outputs[0] is output
        print(peak, after.used + after.mapped - before.used - before.mapped, output.nbytes)
    """
    in_python, in_c, output_bytes = map(int, run_python(script, pickle.dumps(package.Layers()).hex()).split())
    assert in_python < 2048
    assert in_c < output_bytes // 10


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_weights_are_mapped(tmp_path):
    table = np.random.default_rng(0).random((5000, 64), np.float32)
    np.save(tmp_path / "table.npy", table)
    constants = {"table": {"type": "float32[5000, 64]", "file": "table.npy"}}
    nodes = {"found": node("gather", table="table", indices="x")}
    (tmp_path / "lookup.yaml").write_text(graph_text(nodes, inputs={"x": "int64[N]"}, constants=constants))
    package = opkiln.load(tmp_path / "lookup.yaml")
    np.testing.assert_array_equal(package.subject(np.array([4999, 3])), table[[4999, 3]])
    [file] = (
        path for path in Path(package.__file__).parent.rglob("*") if path.stat().st_size >= table.nbytes
    )
    assert str(file.resolve()) in Path("/proc/self/maps").read_text()


def test_a_value_is_copied_once_for_each_crossing():
    plan = plan_of(read(crossing()), "cpu,opencl")
    ends = [(str(plan.buffers[t.source].device), str(plan.buffers[t.target].device)) for t in transfers(plan)]
    assert ends == [("cpu", "opencl"), ("opencl", "cpu")]


def test_a_graph_runs_on_two_devices(write_spec, opencl):
    package = opkiln.load(write_spec(crossing()), devices=["cpu", opencl], ops=["crossing"])
    x = np.linspace(-3, 1, 1000, dtype=np.float32)
    there = np.exp(x) + x + 2
    np.testing.assert_allclose(package.crossing(x), there + 1 + np.tanh(there), atol=1e-5)


def test_planning_grows_linearly():
    """Counts calls, which do not depend on the machine as times do."""

    def calls_to_plan(count):
        op, calls = read(layers(count)), 0

        def counter(frame, event, argument):
            nonlocal calls
            calls += 1

        sys.setprofile(counter)
        try:
            plan_of(op)
        finally:
            sys.setprofile(None)
        return calls

    assert calls_to_plan(80) < 4.5 * calls_to_plan(20)
