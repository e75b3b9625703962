"""The schemes on two workers."""

from functools import cache

import numpy as np
import pytest

import on_workers
import opkiln
from scheme_checks import SCHEMES, SchemeChecks, bags, floats

pytestmark = pytest.mark.usefixtures("quick_cc")


@pytest.fixture(scope="module")
def graphs(two_workers):
    package = opkiln.load(SCHEMES)

    class Distributed:
        __getattr__ = staticmethod(cache(lambda name: opkiln.distribute(getattr(package, name), two_workers)))

    return Distributed()


class TestOnWorkers(SchemeChecks):
    pass


def shapes_on_workers(client, remote, arguments, port):
    remote(*arguments)
    client.run(on_workers.start_log)
    remote(*arguments)
    logs = client.run(on_workers.logged).values()
    return sorted(sorted(shapes[port] for _, shapes in log if port in shapes) for log in logs)


def test_pieces_fan_out(client, graphs):
    assert shapes_on_workers(client, graphs.noisy, [floats(9, 2)], "a") == [[(4, 2)], [(5, 2)]]


def test_pieces_have_about_equal_numbers_of_keys(client, graphs):
    lengths = np.array([30, 1, 1, 8, 10, 10, 0, 29, 1], np.int32)
    arguments = floats(4, 2), np.zeros(90, np.int64), lengths, floats(90)
    by_worker = shapes_on_workers(client, graphs.weighted_by_length, arguments, "weights")
    assert by_worker == [[(30,)], [(30,), (30,)]]


def test_each_worker_gets_its_share_of_a_table(client, graphs):
    assert shapes_on_workers(client, graphs.weighted_by_shard, bags("large"), "table") == [
        [(500, 19)],
        [(501, 19)],
    ]
