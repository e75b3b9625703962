"""Sizes that are read from values, and the branches and loops that give such sizes."""

import subprocess
import sys
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import opkiln
from graphs.specs import graph_text, node, read
from graphs.test_counts import assert_results, interpret
from opkiln.graph.gradient import gradient_ops
from opkiln.graph.pieces.routines import Uncuttable
from opkiln.graph.pieces.stages import groups_of
from opkiln.graph.reading import read_all
from support import require_tool

SIZES, CONTROL = (Path(__file__).with_name(f"{name}.yaml") for name in ("open_sizes", "control"))
RANDOM = np.random.default_rng(0)
X = np.float32([[1, 2], [3, 4], [5, 6]])

pytestmark = pytest.mark.usefixtures("quick_cc")


@pytest.fixture(scope="module")
def ops():
    return {op.signature.name: op for op in read_all([SIZES, CONTROL])}


@pytest.fixture(scope="module")
def kernels():
    return opkiln.load([SIZES, CONTROL], ops=["repeat", "tails", "choose", "collatz", "both"])


@pytest.fixture(params=["compiled", "reference"])
def find(request, ops):
    if request.param == "reference":
        return lambda name: partial(interpret, ops[name])
    return partial(getattr, request.getfixturevalue("kernels"))


def repeated(x, times):
    rows = np.repeat(x, times, axis=0)
    return rows @ rows.T, rows.sum(axis=0), rows.T


@pytest.mark.parametrize("times", [[2, 0, 1], [0, 0, 0], [300, 1, 500]])
def test_a_size_may_pass_that_of_any_input(find, times):
    assert_results(find("repeat")(X, np.int64(times)), *repeated(X, times))


def test_lengths_may_shrink_as_a_size_grows_and_be_capacities(find):
    x = np.float32([1, -2, 3, 4, -5, 6, 7])
    assert_results(find("tails")(x, np.int32(4), np.int32(2)), [3, 4], [[1, -2]], [6, 7])
    assert_results(find("tails")(x, np.int32(0), np.int32(0)), [], np.zeros((0, 2)), [1, 3, 4, 6, 7])


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [(8, 0, "N >= Skip"), (3, 0, "Skip % 2 == 0"), (-2, 0, "a size from 0 to"), (4, 6, "for node 'twice'")],
)
def test_a_size_is_checked_once_it_is_read(find, first, second, message):
    with pytest.raises(ValueError, match=message):
        find("tails")(np.ones(7, np.float32), np.int32(first), np.int32(second))


def test_a_size_beyond_all_memory_is_an_error(kernels):
    with pytest.raises(MemoryError, match=r"repeat: .*not enough memory"):
        kernels.repeat(X, np.int64([2**40, 0, 0]))


def test_only_the_run_tells_the_shape(kernels):
    assert kernels.Repeat().infer(X.shape, (3,)) == {"gram": (None, None), "sums": (2,), "turned": (2, None)}
    sums = np.empty(2, np.float32)
    assert kernels.repeat(X, [1, 1, 0], out=(None, sums, None)).sums is sums and sums.tolist() == [4, 6]
    with pytest.raises(ValueError, match="'out' for 'gram' must be None"):
        kernels.repeat(X, [1, 1, 0], out=(np.empty((2, 2), np.float32), None, None))


def test_each_run_of_a_bound_call_has_its_own_results_and_keeps_none(kernels):
    times = np.int64([1, 0, 0])
    context = kernels.Repeat().bind(X, times)
    first = context.run()
    times[:] = 100
    assert_results(context.run(), *repeated(X, times))
    assert first.gram.tolist() == [[5]]
    tracemalloc.start()
    for _ in range(20):
        context.run()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 3 * context.outputs[0].nbytes


@pytest.mark.exhaustive
def test_open_sizes_cross_devices(opencl):
    repeat = opkiln.load(SIZES, ops=["repeat"], devices=["cpu", opencl], fuse=False).repeat
    for device, times in (("cpu", [2, 0, 1]), (opencl, [1, 30, 2]), (opencl, [0, 0, 0])):
        assert_results(repeat(X, np.int64(times), device=device), *repeated(X, times))


IN_C = r"""
#include <stdio.h>
#include <stdlib.h>
#include "kernels.h"
int main(void)
{
    float x[2] = {1, 2}, sums, *gram, *turned;
    int64_t times[2] = {2, 1}, start = 6, total, *path, *stacked;
    repeat_params params = {.N = 2, .D = 1};
    repeat_sizes sizes;
    if (repeat_run(&params, x, times, &gram, &sums, &turned, &sizes, NULL, 0)) return puts(opkiln_error());
    printf("%d %d %g %g, ", (int)sizes.Total, (int)sizes.elements.gram, gram[8], turned[2]);
    free(gram), free(turned);
    times[0] = 3, times[1] = -5;
    printf("%d ", repeat_run(&params, x, times, &gram, &sums, &turned, &sizes, NULL, 0));
    printf("%d, ", !gram && !turned);

    collatz_params walk = collatz_defaults();
    collatz_sizes walked;
    if (collatz_run(&walk, &start, &(bool){true}, &path, &stacked, &total, &walked, NULL, 0)) return 1;
    printf("%d %d", (int)walked.elements.path, (int)path[4]);
    free(path), free(stacked);
    return 0;
}
"""


@pytest.mark.exhaustive
def test_in_c_the_run_allocates_outputs_and_leaks_nothing(tmp_path):
    opkiln.build([SIZES, CONTROL], tmp_path / "c", ops=["repeat", "collatz"], emit="c")
    (tmp_path / "c" / "program.c").write_text(IN_C)
    flags = "CFLAGS=-O0 -Wall -Wextra -Werror -fsanitize=address,undefined"
    subprocess.run([require_tool("make"), "--silent", "-C", tmp_path / "c", flags, "program"], check=True)
    printed = subprocess.run(
        [tmp_path / "c" / "program"], stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    assert printed == "3 9 4 2, 1 1, 9 16"


@pytest.mark.exhaustive
def test_verify_draws_inputs_that_give_sizes():
    command = [sys.executable, "-m", "opkiln", "verify", SIZES, "--op", "repeat"]
    assert "1 passed" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_only_the_branch_that_runs_has_requirements(kernels):
    x = np.float32([1, 2, 3])
    assert_results(kernels.choose(x, True), [[1, 20, 300]] * 4, [1, 20, 300] * 4)
    assert_results(kernels.choose(x[:2], False), [[1], [2]], [1, 2])
    with pytest.raises(ValueError, match="node 'pick': doubled: requires N == 3"):
        kernels.choose(x[:2], True)


@pytest.mark.parametrize("start", [2, 6, 27])
def test_a_loop_carries_a_value_that_grows_and_stacks_another(kernels, start):
    path = [start]
    while path[-1] != 1:
        path.append(3 * path[-1] + 1 if path[-1] % 2 else path[-1] // 2)
    assert_results(kernels.collatz([start], True), path, np.reshape(path[1:], (-1, 1)), sum(path))


def test_a_loop_may_take_no_step(kernels):
    assert_results(kernels.collatz([6], False), [6], np.zeros((0, 1)), 6)


def test_a_declared_shape_is_checked(kernels):
    x = np.float32([1, 2, 3])
    assert_results(kernels.both([4], x[::-1], True), [4, 2, 1], [[3], [2], [1]])
    with pytest.raises(ValueError, match="axis 0 of 'y' has length 2, but `shapes` says 3"):
        kernels.both([4], x, False)


def test_there_is_no_gradient_and_no_cut(ops):
    assert list(gradient_ops([ops["repeat"], ops["choose"]])[1]) == ["repeat", "choose"]
    for name in ("repeat", "choose"):
        with pytest.raises(Uncuttable, match="is read from a value"):
            groups_of(ops[name].graphs[0])


BRANCH = {"op": "doubled", "if": "flag", "else": "as_column", "inputs": {"x": "x"}}
LOOP = {"op": "collatz_step", "while": "going", "inputs": {"going": "flag", "path": "n"}}


@pytest.mark.parametrize(
    ("entry", "dims", "message"),
    [
        (node("relu", x="x"), {"K": {"from": "x"}}, "`K` must be read from one integer or bool"),
        (node("slice", x="n", attrs={"stop": "K"}), {"K": {"from": "it"}}, "the nodes form a cycle"),
        (node("relu", x="x"), {"N": {"from": "flag"}}, "the shape of `x` needs a size that is read from"),
        ({**BRANCH, "else": "relu"}, {}, "run graphs, and `relu` is none"),
        ({**BRANCH, "else": "collatz"}, {}, "must declare the same names"),
        ({**BRANCH, "if": "n"}, {}, r"a condition must be `bool\[\]`"),
        ({**BRANCH, "shapes": {"y": ["N"]}}, {}, "has 2 axes, not 1"),
        ({**BRANCH, "while": "x"}, {}, "neither a branch nor a loop"),
        ({**LOOP, "carry": {"path": "longer_path"}}, {}, "`going` is not carried"),
        ({**LOOP, "carry": {"going": "latest"}}, {}, "may be int64 with 1 axis or bool with 0 axes"),
    ],
)
def test_a_mistake_is_named(entry, dims, message):
    inputs = {"x": "float32[N]", "flag": "bool[]", "n": "int64[1]"}
    graph = graph_text({"it": entry}, {"y": "x"}, inputs, dims=dims)
    with pytest.raises(opkiln.SpecError, match=message):
        read(f"{CONTROL.read_text()}---\n{graph}")
