"""`verify` and `bench`: running the compiled ops, and reporting."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from types import ModuleType

from rich.table import Column, Table
from rich.text import Text

from opkiln.build.api import load
from opkiln.build.selection import select_ops
from opkiln.cli.display import console
from opkiln.cli.words import count, duration
from opkiln.errors import BuildError
from opkiln.ir.program import Op
from opkiln.verify import Timing, bench_op, verify_op


def load_ops(paths: Sequence[str], names: Sequence[str], isa: str | None) -> tuple[Sequence[Op], ModuleType]:
    try:
        package = load(paths, isa=isa, ops=names)
    except ImportError as error:  # such as an instruction set that this CPU lacks
        raise BuildError(str(error)) from error
    return select_ops(paths, names), package


def report_verdicts(ops: Sequence[Op], package: ModuleType, seed: int) -> bool:
    """Prints a line for each kernel as it is verified. Returns whether all passed."""
    out = console()
    width = max(len(op.signature.name) for op in ops)
    passed = failed = 0
    for verdict in (verdict for op in ops for verdict in verify_op(op, package, seed)):
        mark = ("ok    ", "green") if verdict.passed else ("FAILED", "bold red")
        detail = (verdict.detail, "dim" if verdict.passed else "")
        variant = f"{verdict.variant}  " if verdict.variant else ""
        out.print(Text.assemble(mark, f" {verdict.op:{width}}  ", variant, detail))
        passed += verdict.passed
        failed += not verdict.passed
    out.print(f"{count(len(ops), 'op')}: {passed} passed, {failed} failed.")
    return passed > 0 and not failed


def report_timings(ops: Sequence[Op], package: ModuleType, *, as_json: bool) -> bool:
    """Returns whether every op could be timed."""
    timings: list[Timing] = []
    problems = []
    with console(stderr=True).status("Timing") as status:
        for op in ops:
            status.update(f"Timing {op.signature.name}")
            try:
                timings += bench_op(op, package)
            except ValueError as error:
                problems.append(error)
    if as_json:
        print(json.dumps([asdict(timing) for timing in timings], indent=2))
    else:
        console().print(_timing_table(timings))
    for problem in problems:
        console(stderr=True).print(f"opkiln: {problem}")
    return not problems


def _timing_table(timings: Sequence[Timing]) -> Table:
    figures = (Column(title, justify="right", no_wrap=True) for title in ("time", "GB/s", "GFLOP/s"))
    table = Table(
        *(Column(title, overflow="fold") for title in ("op", "kernel", "sizes")), *figures, box=None
    )
    for timing in timings:
        gigaflops = "-" if timing.gigaflops is None else f"{timing.gigaflops:.1f}"
        rates = (f"{timing.gigabytes_per_second:.1f}", gigaflops)
        table.add_row(timing.op, timing.variant, timing.sizes, duration(timing.seconds), *rates)
    return table
