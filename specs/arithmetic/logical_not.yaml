op: logical_not
doc: True where `x` is false.
inputs:
  x: bool[...]
outputs:
  y: bool[...]
compute: |
  y[...] = not x[...]
