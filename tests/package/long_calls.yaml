# Calls that last as long as the caller likes, one for each kind of loop.
op: spin
inputs: {steps: "int64[]"}
outputs: {y: "float64[]"}
compute: |
  s = float64(1)
  for i in range(steps):
      s = sin(s) + 1
  y = s
---
op: series
inputs: {x: "float64[]"}
attrs: {steps: 1}
outputs: {y: "float64[]"}
compute: |
  y = max(sin(x * i) for i in range(steps))
---
op: spin_each
inputs: {steps: "int64[N]"}
outputs: {y: "float64[N]"}
compute: |
  for n in range(N):
      s = float64(1)
      for i in range(steps[n]):
          s = sin(s) + 1
      y[n] = s
---
op: count_down
inputs: {start: "float64[N]"}
outputs: {y: "float64[N]"}
compute: |
  for n in range(N):
      s = start[n]
      while s != 0:
          s -= 1
      y[n] = s
---
op: all_pairs
inputs: {x: "float32[N]"}
outputs: {y: "float32[N]"}
compute: |
  y[i] = sum(sin(x[i] - x[j]) for j in range(N))
---
op: prefix_sum
inputs: {x: "float32[N]", count: "int64[]"}
outputs: {y: "float32[]"}
compute: |
  y = sum(x[i] for i in range(count))
---
op: total
inputs: {x: "float32[N]"}
outputs: {y: "float32[]"}
compute: |
  y = sum(x[i] for i in range(N))
---
op: dot
inputs: {a: "float32[M, K]", b: "float32[K, N]"}
outputs: {y: "float32[M, N]"}
compute: |
  y[m, n] = sum(a[m, k] * b[k, n] for k in range(K))
---
op: decay
inputs: {u: "float64[N]"}
attrs: {steps: 1}
outputs: {new_u: {updates: u}}
compute: |
  for t in range(steps):
      for i in range(N):
          new_u[i] = new_u[i] * 0.5 + 1
---
op: in_c
inputs: {steps: "int64[]"}
outputs: {y: "int64[]"}
passthrough:
  - language: c
    function: |
      for (*y = 0; *y < *steps; ++*y)
          if (ok_interrupted()) return 1;
---
graph: in_graph
inputs: {steps: "int64[N]"}
nodes:
  spun: {op: spin_each, inputs: {steps: steps}}
outputs: {y: spun}
---
op: spin_rows
inputs: {steps: "int64[...]"}
outputs: {y: "float64[...]"}
compute: |
  y[...] = sum(sin(float64(i)) for i in range(steps[...]))
---
graph: in_parts
inputs: {steps: "int64[B]"}
nodes:
  spun: {op: spin_rows, inputs: {steps: steps}, parallel: {scheme: split_by_batch, parts: 2}}
outputs: {y: spun}
---
op: rotate
attrs: {steps: 1}
inputs: {x: "float64[N]"}
outputs: {y: {updates: x}}
compute: |
  for t in range(steps):
      y[i] = y[(i + 1) % N]
