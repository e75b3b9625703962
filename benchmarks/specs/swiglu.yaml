op: swiglu
doc: The SiLU of a gate, times a second projection.
inputs:
  gate: float32[...]
  up: float32[...]
outputs:
  y: float32[...]
compute: |
  y[...] = gate[...] * sigmoid(gate[...]) * up[...]
