"""Workers that are missing, unfit, killed or restarted."""

import importlib
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import on_workers
import opkiln
from scheme_checks import assert_close, floats, pooled

IDS, ROWS, LENGTHS = np.array([1, 8, 1, 4]), floats(4, 3), [3, 1]


def doom(client, name=1):
    names = client.run(lambda dask_worker: dask_worker.name)
    client.run(on_workers.die_after_next_op, workers=[a for a in names if names[a] == name])


def added(times):
    table = floats(9, 3)
    np.add.at(table, IDS, times * ROWS)
    return table


def test_an_unknown_host_is_named_beside_the_known_ones(client, kernels):
    with pytest.raises(ValueError, match=r"^astray: the host 'nowhere' is no worker .* has '0', '1'$"):
        opkiln.distribute(kernels.Astray(), client)


@pytest.fixture
def copy_of_package(kernels, tmp_path, monkeypatch, request):
    """Imported, so that what is then done to its files is seen by the workers alone."""
    name = re.sub(r"\W", "_", request.node.name)
    shutil.copytree(Path(kernels.__file__).parent, tmp_path / name, ignore=shutil.ignore_patterns("src"))
    monkeypatch.syspath_prepend(tmp_path)
    return importlib.import_module(name).Plain(), tmp_path / name


def test_a_worker_whose_cpu_is_too_old(client, copy_of_package):
    graph, folder = copy_of_package
    [entry] = folder.glob("_ops_*/__init__.py")
    entry.write_text(re.sub(r'(\.so", )\[.*\]\)', r'\1["avx9000"])', entry.read_text()))
    with pytest.raises(
        RuntimeError, match=r"^plain: the worker '\d' .* cannot run .* lacks avx9000.*--portable"
    ):
        opkiln.distribute(graph, client)


def test_a_worker_of_another_platform(client, copy_of_package):
    graph, folder = copy_of_package
    (binding,) = folder.glob("lib/binding-*")
    foreign = bytearray(binding.read_bytes())
    foreign[18:20] = (22).to_bytes(2, "little")  # ELF's e_machine: IBM Z
    (folder / "lib/foreign.so").write_bytes(foreign)
    [entry] = folder.glob("_ops_*/__init__.py")
    entry.write_text(entry.read_text().replace(binding.name, "foreign.so"))
    with pytest.raises(
        RuntimeError, match=r"the worker '\d' .* cannot run this package \(Linux on \w+, Python"
    ):
        opkiln.distribute(graph, client)


def test_a_package_that_was_rebuilt_after_its_import(client, copy_of_package):
    graph, folder = copy_of_package
    for library in folder.glob("lib/kernels-*"):
        library.unlink()
    with pytest.raises(RuntimeError, match="has changed since it was imported"):
        opkiln.distribute(graph, client)


def test_a_worker_killed_in_mid_call_leaves_one_update(client, kernels):
    remote, table = opkiln.distribute(kernels.Learner(), client), floats(9, 3)
    doom(client)
    assert_close(remote(table, IDS, ROWS, LENGTHS), pooled(added(1)[IDS], LENGTHS))
    assert_close(table, added(1))


def test_a_kept_table_is_updated_once_or_said_to_be_lost(client, kernels):
    remote = opkiln.distribute(kernels.Learner(), client)
    table = remote.keep("table", floats(9, 3))
    doom(client)
    assert_close(remote(table, IDS, ROWS, LENGTHS), pooled(added(1)[IDS], LENGTHS))
    assert_close(table.gather(), added(1))

    doom(client, name=0)
    with pytest.raises(RuntimeError, match="the kept table 'table' has lost updates"):
        remote(table, IDS, ROWS, LENGTHS)


def test_effects_are_not_repeated(client, kernels):
    remote = opkiln.distribute(kernels.Announcer(), client)
    doom(client)
    with pytest.raises(RuntimeError, match="a node with `effects` may have run"):
        remote(3.0)
    assert remote(4.0) == 4  # on the worker that takes the host's place


def test_a_restarted_cluster_loads_its_shards_again(client, kernels):
    remote = opkiln.distribute(kernels.Ranker(), client)
    expected = pooled(floats(5000, 64)[IDS], LENGTHS) @ floats(64, 2)
    assert_close(remote(IDS, LENGTHS), expected)
    client.restart(timeout=120)
    assert_close(remote(IDS, LENGTHS), expected)
