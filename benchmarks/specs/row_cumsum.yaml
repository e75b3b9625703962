op: row_cumsum
doc: The running sum along each row.
inputs:
  x: float32[..., D]
outputs:
  y: float32[..., D]
compute: |
  y[..., d] = x[..., d] + (y[..., d - 1] if d > 0 else 0)
