op: wave
inputs:
  x: float64[..., D]
  phase: float64[..., D]
  weight: {type: "float64[D]", default: 2}
outputs:
  y: float64[..., D]
  total: float64[...]
  place: int64[...]
compute: |
  y[..., d] = sin(x[..., d] * phase[..., d]) * weight[d] ** 2
  total[...] = sum(x[..., d] ** 3 * phase[..., d] for d in range(D))
  place[...] = argmax(x[..., d] for d in range(D))
---
op: swing
inputs:
  state: float64[N]
  order: int64[T]
  push: float64[N]
outputs:
  new_state: {updates: state}
compute: |
  for t in range(T):
      new_state[order[t]] = sin(new_state[order[t]]) * push[order[t]] + new_state[0]
---
op: spin
inputs:
  z: complex128[N]
  rate: float64[N]
outputs:
  y: complex128[N]
compute: |
  y[n] = z[n] * z[n] * conj(z[n]) * exp(1j * rate[n])
---
op: narrow_cube
types:
  U: [float32, bfloat16]
inputs:
  x: float32[...]
outputs:
  y: U[...]
compute: |
  y[...] = x[...] ** 3
---
op: halve
inputs:
  x: float64[]
outputs:
  y: float64[]
compute: |
  h = x
  while h > 1:
      h = h / 2
  y = h * h
---
op: grow
inputs:
  x: float64[N]
outputs:
  y: float64[N]
gradient: grow_grad
passthrough:
  - language: c
    preamble: "#include <math.h>"
    function: |
      for (int64_t i = 0; i < N; i++) y[i] = exp(x[i]);
      return 0;
---
op: grow_grad
inputs:
  y: float64[N]
  d_y: float64[N]
outputs:
  d_x: float64[N]
compute: |
  d_x[i] = d_y[i] * y[i]
---
graph: layer
inputs:
  x: float64[B, D]
  phase: float64[D]
nodes:
  grown: {op: grow, inputs: {x: phase}}
  waved: {op: wave, inputs: {x: x, phase: grown}}
outputs:
  y: waved.y
