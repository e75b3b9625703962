"""Writes the C of some of the library: the first kernel of a few ops, graphs and gradients."""

import dataclasses

from opkiln.build.toolchain import host_set
from opkiln.graph.gradient import gradient_ops
from opkiln.graph.model import GraphOp
from opkiln.graph.plan import Options
from opkiln.graph.reading import read_all
from opkiln.package import library_sources
from opkiln.package.kernels import kernel_sources
from opkiln.target.devices import DeviceKind

DIFFERENTIATED = ("layer_norm", "fully_connected", "gather", "cumsum")
WRITTEN = (
    *DIFFERENTIATED,
    "attention",
    "max_pool2d",
    "heat_step",
    "escape_time",
    "sparse_adam",
    "recommender",
)


def write_sample(specs, folder):
    ops = read_all([next(specs.rglob(f"{name}.yaml")) for name in WRITTEN])
    ops += gradient_ops([op for op in ops if op.signature.name in DIFFERENTIATED])[0]
    sources = library_sources(ops, host_set())
    for op in ops:
        first = op if isinstance(op, GraphOp) else dataclasses.replace(op, programs=op.programs[:1])
        sources |= kernel_sources(first, DeviceKind.CPU, host_set(), Options())
    for name, text in sources.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
