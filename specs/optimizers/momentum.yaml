op: momentum
doc: One step of gradient descent with momentum, in place. `velocity` starts at zero. `sgd` has more options.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  lr: 1e-3
  momentum: 0.9
inputs:
  weight: T[...]
  velocity: T[...]
  grad: T[...]
outputs:
  new_weight: {updates: weight}
  new_velocity: {updates: velocity}
compute: |
  new_velocity[...] = momentum * velocity[...] + grad[...]
  new_weight[...] = weight[...] - lr * new_velocity[...]
