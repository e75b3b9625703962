"""The stated limits of a spec. Past one of them, a spec is refused."""

# Per file. Values and characters are counted with every alias expanded.
MAX_FILE_BYTES = 4 << 20
MAX_NESTING = 32
MAX_VALUES = 400_000
MAX_CHARACTERS = 4 * MAX_FILE_BYTES

# Per op. Each is `OK_<name>` in the kernel ABI, opkiln.h.
MAX_PORTS = 64
MAX_ATTRS = 32
MAX_SIZES = 64
MAX_CORE_RANK = 8
MAX_RANK = 64

MAX_DERIVATIVE_ORDER = 8

# Per graph. Each of its kernels has an op's limits.
MAX_GRAPH_PORTS = 4096  # OK_MAX_GRAPH_PORTS
MAX_GRAPH_NODES = 50_000  # with nested graphs flattened
MAX_GRAPH_NESTING = 32
MAX_OPEN_SIZE = 2**40
MAX_CONTROL_PORTS = 512  # of a graph that runs under `if` or `while`
