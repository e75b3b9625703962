op: ftrl
doc: |
  One step of FTRL-Proximal with a learning rate for each weight, in place.

  A weight's rate is `lr / (beta + sqrt(squares))`. The penalty is `l1 * |w| + l2 / 2 * w ** 2`, and a weight
  is exactly zero while `|linear| <= l1`.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  lr: 0.1
  beta: 1.0
  l1: 0.0
  l2: 0.0
requires:
  - lr > 0
  - beta >= 0 and l1 >= 0 and l2 >= 0
inputs:
  weight: T[...]
  squares:
    type: T[...]
    doc: The sum of the squared gradients so far. It starts at zero.
  linear:
    type: T[...]
    doc: The objective's linear coefficient. It starts at zero.
  grad: T[...]
outputs:
  new_weight: {updates: weight}
  new_squares: {updates: squares}
  new_linear: {updates: linear}
compute: |
  def minimizer(z, n):
      return 0 if abs(z) <= l1 else (copysign(l1, z) - z) / ((beta + sqrt(n)) * (1 / lr) + l2)

  new_squares[...] = squares[...] + grad[...] ** 2
  new_linear[...] = linear[...] + grad[...] - (
      (sqrt(new_squares[...]) - sqrt(squares[...])) * (1 / lr) * weight[...]
  )
  new_weight[...] = minimizer(new_linear[...], new_squares[...])
