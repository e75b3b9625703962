op: selective_scan
doc: |
  Mamba's selective state-space scan over `L` steps, with `N` states for each of `D` channels.

  Each step does `state = exp(delta * a) * state + delta * b * x`, then `y = c . state + skip * x`.
  To continue a sequence, pass `state` back as `initial`.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  x: T[..., L, D]
  delta:
    type: T[..., L, D]
    doc: Step sizes, after their softplus.
  a:
    type: T[D, N]
    doc: Rates of decay, negative for a stable scan.
  b: T[..., L, N]
  c: T[..., L, N]
  skip:
    type: T[D]
    default: 0
  initial:
    type: T[..., D, N]
    default: 0
workspaces:
  running: T[..., D, N]  # unlike `state`, it is not rounded to 16 bits at each step
outputs:
  y: T[..., L, D]
  state: T[..., D, N]
compute: |
  running[..., d, n] = initial[..., d, n]
  for d in range(D):
      for t in range(L):
          step, value = delta[..., t, d], x[..., t, d]
          for n in range(N):
              running[..., d, n] = exp(step * a[d, n]) * running[..., d, n] + step * value * b[..., t, n]
          y[..., t, d] = sum(c[..., t, n] * running[..., d, n] for n in range(N)) + skip[d] * value
  state[..., d, n] = running[..., d, n]
examples:
  - sizes: {"...": [2], L: 64, D: 96, N: 16}
    ranges: {delta: [0.001, 0.5], a: [-4, -0.1]}
