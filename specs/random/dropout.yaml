op: dropout
doc: |
  Zero each element with probability `p`, and scale the others by `1 / (1 - p)`.

  The mask depends only on `seed` and on `offset` plus the element's row-major position. For a fresh mask,
  change `seed` or advance `offset` by the number of elements. The same call on a gradient is the backward pass.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  p: 0.5
  seed: {type: int}
  offset: 0
inputs:
  x: T[...]
requires:
  - 0 <= p <= 1
outputs:
  y: T[...]
compute: |
  y[...] = x[...] * (1 / (1 - p)) if random(seed, offset + index(...)) >= p else 0
