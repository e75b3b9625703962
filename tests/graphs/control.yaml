graph: doubled
attrs: {times: 2}
inputs: {x: "float32[N]"}
constants:
  scale: {type: "float32[3]", value: [1, 10, 100]}
nodes:
  scaled: {op: multiply, inputs: {a: x, b: scale}}
  rows: {op: broadcast, inputs: {x: scaled}, attrs: {shape: [times, N]}}
outputs: {y: rows}
---
graph: as_column
attrs: {times: 2}
inputs: {x: "float32[N]"}
nodes:
  column: {op: reshape, inputs: {x: x}, attrs: {shape: [N, 1]}}
outputs: {y: column}
---
graph: choose
doc: Only the first branch needs a length of 3.
inputs: {x: "float32[N]", flag: "bool[]"}
dims: {Rows: {from: pick}, Columns: {from: pick}}
nodes:
  pick: {op: doubled, if: flag, else: as_column, inputs: {x: x}, attrs: {times: N + 1}, shapes: {y: [Rows, Columns]}}
  flat: {op: reshape, inputs: {x: pick}, attrs: {shape: [Rows * Columns]}}
outputs: {y: pick, flat: flat}
---
op: collatz_next
inputs: {x: "int64[N]"}
outputs: {y: "int64[1]", going: "bool[]"}
compute: |
  y[i] = x[N - 1] // 2 if x[N - 1] % 2 == 0 else 3 * x[N - 1] + 1
  going = y[0] != 1
---
graph: collatz_step
inputs: {going: "bool[]", path: "int64[N]"}
nodes:
  next: {op: collatz_next, inputs: {x: path}}
  longer: {op: concat, inputs: {x: [path, next.y]}}
outputs: {still_going: next.going, longer_path: longer, latest: next.y}
---
graph: collatz
inputs: {start: "int64[1]", go: "bool[]"}
nodes:
  steps:
    op: collatz_step
    while: going
    carry: {going: still_going, path: longer_path}
    inputs: {going: go, path: start}
  total: {op: reduce_sum, inputs: {x: steps.longer_path}}
outputs: {path: steps.longer_path, stacked: steps.latest, total: total}
---
graph: both
doc: Nested, so that its open sizes are renamed. It declares a shape that only one branch has.
inputs: {start: "int64[1]", x: "float32[N]", flag: "bool[]"}
nodes:
  walk: {op: collatz, inputs: {start: start, go: flag}}
  pick: {op: as_column, if: flag, else: doubled, inputs: {x: x}, shapes: {y: [N, 1]}}
outputs: {path: walk.path, column: pick}
