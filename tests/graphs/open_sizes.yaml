op: positions
attrs: {count: {type: int}}
outputs: {y: "int64[count]"}
compute: y[i] = i
---
op: owners
doc: For each of `count` positions, the run that it lies in.
attrs: {count: {type: int}}
inputs: {ends: "int64[N]"}
outputs: {y: "int64[count]"}
compute: y[i] = sum(ends[n] <= i for n in range(N))
---
op: above
inputs: {x: "float32[N]"}
dims: {Kept: {at_most: N}}
outputs: {y: "float32[Kept]"}
compute: |
  for n in range(N):
      if x[n] > 0:
          y[Kept] = x[n]
          Kept += 1
---
graph: repeat
inputs: {x: "float32[N, D]", times: "int64[N]"}
dims: {Total: {from: total}}
nodes:
  rows: {op: gather, inputs: {table: x, indices: owner}, device: [opencl, cpu]}
  owner: {op: owners, inputs: {ends: ends}, attrs: {count: Total}}
  ends: {op: cumsum, inputs: {x: times}}
  total: {op: reduce_sum, inputs: {x: times}}
  turned: {op: transpose, inputs: {x: rows}}
  gram: {op: matmul, inputs: {a: rows, b: turned}}
  sums: {op: reduce_sum, inputs: {x: turned}}
outputs: {gram: gram, sums: sums, turned: turned}
examples:
  - sizes: {N: 6, D: 5}
    ranges: {times: [0, 4]}
---
graph: tail
doc: Its lengths shrink as its size grows, and an `at_most` size follows them.
inputs: {x: "float32[N]", skip: "int32[]"}
dims: {Skip: {from: skip}, Rest: N - Skip}
requires: [Skip % 2 == 0]
nodes:
  rest: {op: slice, inputs: {x: x}, attrs: {start: N - Rest}}
  kept: {op: above, inputs: {x: rest}}
  head: {op: slice, inputs: {x: x}, attrs: {stop: Skip}}
  pairs: {op: reshape, inputs: {x: head}, attrs: {shape: [-1, 2]}}
outputs: {kept: kept, pairs: pairs}
---
graph: tails
inputs: {x: "float32[N]", first: "int32[]", second: "int32[]"}
nodes:
  once: {op: tail, inputs: {x: x, skip: first}}
  flat: {op: reshape, inputs: {x: once.pairs}, attrs: {shape: [-1]}}
  twice: {op: tail, inputs: {x: flat, skip: second}}
outputs: {kept: twice.kept, pairs: twice.pairs, rest: once.kept}
