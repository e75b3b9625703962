# Few kernels, which between them use every part of a signature.
op: add
types:
  T: [float32, int32]
inputs:
  a: T[...]
  b: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = a[...] + b[...]
---
op: center
doc: Subtract each row's mean, then scale and shift.
attrs:
  gain: 1.0
  count: {type: int, default: D}
requires:
  - count >= 1
inputs:
  x: float64[..., D]
  shift: {type: "float64[D]", default: 0.5, doc: Added last.}
outputs:
  y: float64[..., D]
  mean: float64[...]
compute: |
  mean[...] = sum(x[..., d] for d in range(D)) / count
  y[..., d] = (x[..., d] - mean[...]) * gain + shift[d]
---
op: step
attrs:
  rate: 0.5
inputs:
  weight: float32[...]
  moment: float32[...]
  grad: float32[...]
outputs:
  new_weight: {updates: weight}
  new_moment: {updates: moment}
compute: |
  new_moment[...] = moment[...] + grad[...]
  new_weight[...] = weight[...] - rate * new_moment[...]
---
op: window
attrs:
  width: {type: int}
  stride: 1
inputs:
  x: float32[2 * N + 1]
requires:
  - stride >= 1
dims:
  Count: (N - width) // stride + 1
outputs:
  y: float32[Count, width]
compute: |
  y[c, w] = x[c * stride + w]
---
op: positives
inputs:
  x: int32[N]
dims:
  Kept: {at_most: N}
workspaces:
  found: int32[N]
outputs:
  y: int32[2, Kept]
passthrough:
  - language: c
    function: |
      Kept = 0;
      for (int64_t i = 0; i < N; i++)
          if (x[i] > 0) found[Kept++] = x[i];
      for (int64_t i = 0; i < Kept; i++) {
          y[i] = found[i];
          y[N + i] = -found[i];
      }
---
op: int
doc: 'Text stays text: """ \n \ */ {{ x }} é"'
types:
  U: [int16, bfloat16]
attrs:
  mode: {choices: [up, down]}
  loud: false
inputs:
  np: float32[N]
outputs:
  count: U[N]
compute: |
  count[i] = (np[i] if mode == "up" else -np[i]) * (2 if loud else 1)
---
op: widen
inputs:
  x: bfloat16[N]
  extra: {type: "bfloat16[N]", default: 1.5}
outputs:
  y: float32[N]
compute: |
  y[i] = x[i] + extra[i]
