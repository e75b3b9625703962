# The names say nothing of what the ops do, because only their structure may decide their autocast rule.
op: first
types:
  T: [float32, bfloat16, float64]
inputs:
  x: T[..., K]
  weight: T[M, K]
  bias: {type: "T[M]", default: 0}
outputs:
  y: T[..., M]
compute: |
  y[..., m] = bias[m] + sum(x[..., k] * weight[m, k] for k in range(K))
---
op: second
types:
  T: [float32, bfloat16, float16]
inputs:
  a: T[...]
  b: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = a[...] * b[...]
---
op: third
types:
  T: [float32, bfloat16]
autocast: float32
inputs:
  x: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = 3 * x[...]
---
op: fourth
autocast: none
inputs:
  x: float32[...]
outputs:
  y: float32[...]
compute: |
  y[...] = 4 * x[...]
---
op: fifth
types:
  T: [float32, bfloat16]
autocast: lower
inputs:
  state: T[...]
  x: T[...]
outputs:
  new_state: {updates: state}
compute: |
  new_state[...] = state[...] + x[...]
---
graph: sixth
types:
  T: [float32, bfloat16]
inputs:
  x: T[N, K]
  weight: T[M, K]
nodes:
  layer: {op: first, inputs: {x: x, weight: weight}}
  square: {op: second, inputs: {a: layer, b: layer}}
outputs:
  y: square
