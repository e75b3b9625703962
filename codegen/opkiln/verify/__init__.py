"""Checking compiled kernels against the reference evaluator and `examples`, and timing them."""

from opkiln.verify.bench import Timing, bench_op
from opkiln.verify.verdicts import Verdict, verify_op

__all__ = ["Timing", "Verdict", "bench_op", "verify_op"]
