"""Numbers as people read them."""


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def ops_and_graphs(total: int, graphs: int) -> str:
    """`total` counts both."""
    parts = [count(total - graphs, "op")] if total > graphs or not graphs else []
    return " and ".join([*parts, count(graphs, "graph")] if graphs else parts)


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.2f} {unit}"


def size(number: int) -> str:
    power = min(max(number.bit_length() - 1, 0) // 10, 4)
    return f"{number / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else count(number, "byte")
