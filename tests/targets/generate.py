"""Writes the C of a folder of specs, with the first kernel of each op."""

import dataclasses

from opkiln.emit.package import library_sources
from opkiln.ir.frontend import read_ops
from opkiln.targets.cpu import kernel_sources
from opkiln.targets.toolchain import host_set


def write_library(specs, folder):
    ops = read_ops([specs])
    sources = library_sources(ops, host_set())
    for op in ops:
        sources |= kernel_sources(dataclasses.replace(op, programs=op.programs[:1]), host_set())
    for name, text in sources.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
