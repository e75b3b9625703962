op: gelu
doc: >-
  The Gaussian error linear unit: `x` times the normal distribution function of `x`. As in torch, -inf gives
  NaN, and far below zero the exact form is accurate in absolute terms only.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  approximate:
    choices: [none, tanh]
    doc: The exact form, or the one with tanh that GPT-2 uses. They differ by less than 5e-4.
inputs:
  x: T[...]
outputs:
  y: T[...]
compute: |
  def exact(h):
      return 0.5 * h * (1 + erf(h * sqrt(0.5)))
  # (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for negative u.
  def with_tanh(h):
      return h * sigmoid(sqrt(8 / pi) * h * (1 + 0.044715 * h * h))
  y[...] = with_tanh(x[...]) if approximate == "tanh" else exact(x[...])
examples:
  - inputs: {x: [-2, 0, 1]}
    outputs: {y: [-0.0455, 0, 0.84134]}
  - inputs: {x: [-2, 0, 1]}
    attrs: {approximate: tanh}
    outputs: {y: [-0.0454, 0, 0.84119]}
