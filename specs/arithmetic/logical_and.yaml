op: logical_and
doc: True where both are true, broadcast as in NumPy.
inputs:
  a: bool[...]
  b: bool[...]
outputs:
  y: bool[...]
compute: |
  y[...] = a[...] and b[...]
