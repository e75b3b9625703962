op: logical_or
doc: True where either is true, broadcast as in NumPy.
inputs:
  a: bool[...]
  b: bool[...]
outputs:
  y: bool[...]
compute: |
  y[...] = a[...] or b[...]
