"""One module for each contestant, imported only in its own process. Each has two functions:

- `ways(task)` gives its functions for the op. A peer names them `<op>` and `<op>_by_<method>`: which method
  wins depends on the machine and the sizes, so all are tried and the fastest is kept.
- `bind(function, task, inputs, out)` gives the call to time, with all conversion done beforehand.

One that can run on a device also has `wait(result)`, which returns once the calls so far have finished, and
may have `to_numpy(array)`. `stencils` is no contestant: it has formulas that several share.
"""

from collections.abc import Callable, Mapping
from functools import partial

OPKILN = "opkiln"
DEFERRED = "opkiln, deferred"
COPY = "copy"
FLEX = "FlexAttention"  # a peer of one handwritten row
PEERS = ("numpy", "numba", "torch", "torch.compile", "jax")
MODULES = {name: f"{__name__}.with_{name.replace('.', '_')}" for name in (OPKILN, *PEERS, COPY)}
DEVICE_MODULES = MODULES | {
    OPKILN: f"{__name__}.with_opkiln_on_torch",
    DEFERRED: f"{__name__}.with_opkiln_deferred",
    COPY: f"{__name__}.with_torch_copy",
}


def named_ways(namespace: Mapping[str, Callable], op: str) -> list[Callable]:
    found = [function for name, function in namespace.items() if name.partition("_by_")[0] == op]
    if not found:
        raise NotImplementedError(f"{op} is not written for this contestant")
    return found


def plain_call(function: Callable, attrs: Mapping[str, float], inputs: list, out: object) -> Callable:
    return partial(function, *inputs, **attrs, **({} if out is None else {"out": out}))
