"""Ctrl-C and other signals during a long call, and the GIL."""

import math
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import opkiln
from support import run_python

SPEC = Path(__file__).with_name("long_calls.yaml")

# In another process, so that a call that does not stop fails the test and does not hang it.
INTERRUPTING = """
import faulthandler, os, signal, sys, threading, numpy as np, opkiln
ops = opkiln.load(sys.argv[1])
faulthandler.dump_traceback_later(20, exit=True)
signal.signal(signal.SIGINT, signal.default_int_handler)
FOREVER = 10**15
ones = lambda *shape: np.broadcast_to(np.float32(1), shape)
all_but_last = np.int64([3000] * 4095 + [FOREVER])
[getattr(ops, name) for name in ops.__all__], ops.spin(1)  # the signal must not land in an import

def interrupted(call):
    threading.Timer(0.03, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        call()
    except KeyboardInterrupt as error:
        assert ops.all_pairs(np.zeros(2000, np.float32)).tolist() == [0] * 2000
        return error
    raise SystemExit("the call was not stopped")
"""

LONG_CALLS = (
    "ops.spin(FOREVER)",
    "ops.Spin().bind(FOREVER).run()",
    "ops.series(1.0, steps=FOREVER)",
    "ops.spin_each(np.full(4096, FOREVER))",
    "ops.spin_each(all_but_last)",  # whichever thread takes the last, the others end first
    "ops.count_down(np.full(100, 0.5))",
    "ops.all_pairs(np.ones(2_000_000, np.float32))",
    "ops.prefix_sum(ones(10**13), 10**13)",
    "ops.total(ones(10**13))",
    "ops.dot(ones(20_000, 20_000), ones(20_000, 20_000))",
    "ops.rotate(np.ones(300_000), steps=FOREVER)",
    "ops.in_c(FOREVER)",
    "ops.in_graph(all_but_last)",
    "ops.in_parts(all_but_last)",
)


@pytest.fixture(scope="module")
def ops():
    return opkiln.load(SPEC)


@pytest.mark.parametrize("threads", ["1", "3"])
def test_ctrl_c_stops_each_kind_of_loop(ops, threads):
    lines = [f"print({call!r}, flush=True); interrupted(lambda: {call})" for call in LONG_CALLS]
    printed = run_python(INTERRUPTING + "\n".join(lines), SPEC, env={"OPKILN_NUM_THREADS": threads})
    assert printed.splitlines() == list(LONG_CALLS)


def test_a_stopped_update_says_so(ops):
    code = "print(*interrupted(lambda: ops.decay(np.ones(1000), steps=FOREVER)).__notes__)"
    assert run_python(INTERRUPTING + code, SPEC) == (
        "decay was stopped midway, and may have partly updated its inputs"
    )


def test_a_handler_that_does_not_raise_runs_during_the_call_and_changes_no_result(ops):
    out, seen = np.zeros(()), []
    previous = signal.signal(signal.SIGVTALRM, lambda *_: seen.append(float(out)))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.02)
    try:
        ops.spin(30_000_000, out=out)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert 0 in seen
    assert out == pytest.approx(math.sin(out) + 1)


@pytest.mark.parametrize("steps", [0, 1, 5, 3000, 100_001])
def test_loops_that_poll_take_each_step_once(ops, steps):
    expected = np.sin(np.arange(steps)).sum()
    assert ops.spin_rows(np.int64([steps, -3])).tolist() == pytest.approx([expected, 0], abs=1e-9)
    s = 1.0
    for _ in range(steps):
        s = math.sin(s) + 1
    assert ops.spin(steps) == pytest.approx(s, rel=1e-12)


@pytest.mark.parametrize("name", ["spin", "prefix_sum", "in_graph"])
def test_a_count_from_an_input_releases_the_gil(ops, name):
    """With so long a switch interval, this thread runs during the call only if the call lets it."""
    inputs = {
        "spin": [np.array(5_000_000)],
        "prefix_sum": [np.broadcast_to(np.float32(1), 10**8), np.array(10**8)],
        "in_graph": [np.array([5_000_000])],
    }[name]
    op, results = getattr(ops, name), []
    worker = threading.Thread(target=lambda: results.append(op(*inputs)))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        worker.start()
        was_running = not results
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert was_running and results
