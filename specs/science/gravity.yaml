op: gravity
doc: |
  The gravitational force on each body from all the others.

  `softening` is Plummer's length: its square is added to each squared distance, so that close bodies feel a
  finite force. Without it, two bodies in one place give NaN.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  g: 1.0
  softening: 0.0
inputs:
  position: T[N, 3]
  mass: T[N]
outputs:
  force: T[N, 3]
compute: |
  def offset(i, j, axis):
      return position[j, axis] - position[i, axis]

  def pull(i, j):
      squared = offset(i, j, 0) ** 2 + offset(i, j, 1) ** 2 + offset(i, j, 2) ** 2 + softening ** 2
      return mass[j] / (squared * sqrt(squared))

  force[i, axis] = g * mass[i] * sum(pull(i, j) * offset(i, j, axis) for j in range(N) if j != i)
examples:
  - inputs: {position: [[0, 0, 0], [0, 2, 0]], mass: [1, 8]}
    outputs: {force: [[0, 2, 0], [0, -2, 0]]}
  - sizes: {N: 1000}
    attrs: {softening: 0.01}
