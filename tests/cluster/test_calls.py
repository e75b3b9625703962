"""A distributed graph is called like the graph."""

import inspect
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import on_workers
import opkiln
from scheme_checks import assert_close, floats, pooled

IDS, LENGTHS = np.array([7, 4999, 7, 12, 0]), np.array([2, 0, 3], np.int32)
SCORES = pooled(floats(5000, 64)[IDS], LENGTHS) @ floats(64, 2)


def test_workers_hold_their_shards_until_it_is_closed(client, kernels):
    with opkiln.distribute(kernels.Ranker(), client) as remote:
        assert_close(remote(IDS, LENGTHS), SCORES)
        assert list(client.run(on_workers.shard_bytes, remote._owner).values()) == [2500 * 64 * 4] * 2
    assert list(client.run(on_workers.shard_bytes, remote._owner).values()) == [0, 0]


def test_arguments_are_taken_and_refused_as_the_graph_does(client, kernels):
    remote, out = opkiln.distribute(kernels.ranker, client), np.zeros((2, 3), np.float32).T
    assert inspect.signature(remote) == inspect.signature(kernels.Ranker().__call__)
    assert remote(IDS.tolist(), lengths=LENGTHS, out=out) is out
    assert_close(out, SCORES)
    for arguments in [
        (IDS.astype(np.int32), LENGTHS),
        (IDS[None], LENGTHS),
        (IDS, LENGTHS + 1),
        (-IDS, LENGTHS),
    ]:
        with pytest.raises((TypeError, ValueError, IndexError)) as local:
            kernels.ranker(*arguments)
        with pytest.raises(local.type) as distributed:
            remote(*arguments)
        assert str(distributed.value) == str(local.value)


def test_threads_can_share_it(client, kernels):
    remote = opkiln.distribute(kernels.Ranker, client)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda n: remote(np.array([n]), np.array([1], np.int32)), range(6)))
    assert_close(np.concatenate(results), floats(5000, 64)[:6] @ floats(64, 2))


def test_nodes_run_on_their_hosts_and_update_the_callers_arrays_once(client, kernels):
    remote = opkiln.distribute(kernels.Relay(), client)
    client.run(on_workers.start_log)
    weight, velocity, grad = floats(4), np.zeros(4, np.float32), np.arange(4, dtype=np.float32)
    moved, same = remote(weight, velocity, grad)
    assert_close(moved, -grad / 4)
    assert_close(weight, floats(4) - grad / 4)
    np.testing.assert_array_equal([velocity, same], [grad, grad])
    assert not np.shares_memory(same, grad)

    names = client.run(lambda dask_worker: dask_worker.name)
    logs = {names[address]: log for address, log in client.run(on_workers.logged).items()}
    steps = {name: sum("velocity" in shapes for _, shapes in log) for name, log in logs.items()}
    assert steps == {0: 0, 1: 1}

    assert_close(remote(weight, velocity * 0, grad, rate=2).moved, -2 * grad)
    before = weight.copy()
    with pytest.raises(ValueError, match=r"^relay: .*requires all\(grad.* at n = 1"):
        remote(weight, velocity, grad * 100)
    np.testing.assert_array_equal(weight, before)


def test_a_graph_with_only_components_runs_whole(client, kernels):
    assert not list(Path(kernels.__file__).parent.glob("*/plain__*"))
    total = floats(3)
    assert_close(opkiln.distribute(kernels.Plain(), client)(total, np.ones(3, np.float32)), -floats(3) - 1)
    assert_close(total, floats(3) + 1)


@pytest.mark.parametrize(("dtype", "side", "expected"), [("int8", "low", [2, 4]), ("float64", "high", [6])])
def test_dtypes_choices_and_sizes_that_data_decide(client, kernels, dtype, side, expected):
    found = opkiln.distribute(kernels.Sifter(side=side), client)(np.array([1, 3, 2], dtype))
    np.testing.assert_array_equal(found, np.array(expected, dtype), strict=True)


def test_as_a_task_it_is_a_pure_function(client, kernels):
    task, total = opkiln.distribute(kernels.Plain(), client).as_task(), client.scatter(floats(3))
    assert_close(client.submit(task, total, x=total).result(), -2 * floats(3))
    assert_close(total.result(), floats(3))


def test_a_kept_table_is_updated_where_it_is_and_only_by_calls_that_succeed(client, kernels):
    remote, expected = opkiln.distribute(kernels.Learner(), client), floats(9, 3)
    table, ids, rows = remote.keep("table", floats(9, 3)), np.array([1, 8, 1, 4]), floats(4, 3)
    for _ in range(2):
        np.add.at(expected, ids, rows)
        assert_close(remote(table, ids, rows, [3, 1]), pooled(expected[ids], [3, 1]))
        with pytest.raises(ValueError, match="node 'pooled'"):
            remote(table, ids, rows, [3, 2])
    assert_close(table.gather(), expected)

    with pytest.raises(ValueError, match="only a table can be kept"):
        remote.keep("rows", rows)
    with pytest.raises(ValueError, match="must be a table that this object keeps as 'rows'"):
        remote(expected, np.arange(9), table, [9])


def test_workers_can_find_the_table_in_another_folder(client, kernels, tmp_path):
    shutil.copytree(Path(kernels.__file__).parent / "weights", tmp_path / "weights")
    assert_close(opkiln.distribute(kernels.Ranker(), client, folder=tmp_path)(IDS, LENGTHS), SCORES)


def test_a_wrong_folder_is_refused_although_another_caller_has_loaded_the_table(client, kernels, tmp_path):
    with opkiln.distribute(kernels.Ranker(), client) as other:
        assert_close(other(IDS, LENGTHS), SCORES)
        remote = opkiln.distribute(kernels.Ranker(), client, folder=tmp_path)
        with pytest.raises(RuntimeError, match=r"cannot read its rows from .*copy the package's folder"):
            remote(IDS, LENGTHS)

        shutil.copytree(Path(kernels.__file__).parent / "weights", tmp_path / "weights")
        max((tmp_path / "weights").iterdir(), key=lambda path: path.stat().st_size).write_bytes(b"cut")
        with pytest.raises(RuntimeError, match="the file has the wrong size"):
            remote(IDS, LENGTHS)


def test_what_is_not_a_graph_or_a_client_is_refused(client, kernels):
    with pytest.raises(TypeError, match="'graph' must be a graph of a generated package"):
        opkiln.distribute(kernels, client)
    with pytest.raises(TypeError, match="'client' must be a blocking"):
        opkiln.distribute(kernels.Plain(), client.cluster)


def test_a_loaded_graph_is_distributed_after_its_files_were_deleted(client, build_ranker, tmp_path):
    kernels = build_ranker(tmp_path, 2 * floats(5000, 64))
    shutil.rmtree(Path(kernels.__file__).parent)
    with opkiln.distribute(kernels.Ranker(), client) as remote:
        assert_close(remote(IDS, LENGTHS), 2 * SCORES)


COMPLEX = """
op: square
inputs: {z: "complex64[..., N]"}
outputs: {y: "complex64[..., N]"}
compute: |
  y[..., n] = z[..., n] * z[..., n]
---
graph: fourth_power
inputs: {z: "complex64[R, N]"}
nodes:
  once: {op: square, inputs: {z: z}, parallel: {scheme: split_by_batch, parts: 2}}
  twice: {op: square, inputs: {z: once}}
outputs: {y: twice}
"""


def test_complex_values_cross_between_workers(client, load_spec, quick_cc):
    graph, z = load_spec(COMPLEX).fourth_power, floats(5, 6).view(np.complex64)
    assert_close(graph(z), z**4)
    assert_close(opkiln.distribute(graph, client)(z), z**4)


def test_an_output_with_an_open_size_comes_back(client, load_spec, quick_cc):
    text = """
        graph: first
        inputs: {x: "float32[N]", count: "int64[]"}
        dims: {Count: {from: count}}
        nodes: {head: {op: slice, inputs: {x: x}, attrs: {stop: Count}}}
        outputs: {y: head}
    """
    with opkiln.distribute(load_spec(text).first, client) as remote:
        assert remote([1, 2, 3], 2).tolist() == [1, 2]
