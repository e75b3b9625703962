"""The `parallel` schemes. Whether one is allowed, and how it divides a node, follows from the statements."""

from opkiln.emit.sources import Sources
from opkiln.graph.parallel.division import check, divide
from opkiln.graph.plan import Launch
from opkiln.target.isa import InstructionSet

__all__ = ["check", "divide", "kernel_sources"]


def kernel_sources(launch: Launch, symbol: str, isa: InstructionSet) -> Sources:
    """An `ok_kernel` that runs the launch's pieces on this machine's threads."""
    from opkiln.graph.parallel import sources  # reading a spec has no need of the back end

    return sources.kernel_sources(launch, symbol, isa)
