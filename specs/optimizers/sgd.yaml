op: sgd
doc: |
  One step of `torch.optim.SGD`, in place. `velocity` starts at zero.

  On its first step torch sets the velocity to the gradient, undampened: pass `first_step=True` to do the same.
  It does likewise on every step where `momentum` is zero.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  lr: 1e-3
  momentum: 0.0
  dampening: 0.0
  weight_decay: 0.0
  nesterov: false
  first_step: false
requires:
  - momentum >= 0
  - not nesterov or (momentum > 0 and dampening == 0)
inputs:
  weight: T[...]
  velocity: T[...]
  grad: T[...]
workspaces:
  g: T[...]
outputs:
  new_weight: {updates: weight}
  new_velocity: {updates: velocity}
compute: |
  g[...] = grad[...] + weight_decay * weight[...]
  new_velocity[...] = (
      g[...] if first_step or momentum == 0 else momentum * velocity[...] + (1 - dampening) * g[...]
  )
  new_weight[...] = weight[...] - lr * (
      g[...] + momentum * new_velocity[...] if nesterov else new_velocity[...]
  )
examples:
  - sizes: {"...": [1000]}
    attrs: {momentum: 0.9, nesterov: true, weight_decay: 0.01}
  - sizes: {"...": [1000]}
    attrs: {momentum: 0.9, dampening: 0.25}
