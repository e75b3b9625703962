graph: residual_block
doc: Winograd's large tile, at any image size, with a batch norm, a residual and an activation.
inputs:
  x: float32[N, 32, H, W]
constants:
  w: {type: "float32[32, 32, 3, 3]", file: weights.npz, key: w32}
  mean: {type: "float32[32]", file: weights.npz, key: b32}
  variance: {type: "float32[32]", file: weights.npz, key: positive32}
nodes:
  first: {op: conv2d, inputs: {x: x, weight: w}, attrs: {pad: 1}}
  second: {op: conv2d, inputs: {x: first, weight: w, bias: mean}, attrs: {pad: 1}}
  normal: {op: batch_norm, inputs: {x: second, mean: mean, variance: variance, gamma: mean}}
  total: {op: add, inputs: {a: normal, b: first}}
  active: {op: relu, inputs: {x: total}}
outputs:
  y: active
---
graph: deep_and_small
doc: Winograd's small tile, on an image that it does not divide, and with no padding.
inputs:
  x: float32[1, 8, 8, 9]
constants:
  widen: {type: "float32[128, 8, 1, 1]", file: weights.npz}
  w: {type: "float32[128, 128, 3, 3]", file: weights.npz, key: w128}
nodes:
  wide: {op: conv2d, inputs: {x: x, weight: widen}}
  deep: {op: conv2d, inputs: {x: wide, weight: w}}
outputs:
  y: deep
---
graph: classifier
doc: A strided window, a pool, a depthwise filter and a flattened dense layer, with sizes that fill no vector.
inputs:
  x: float32[N, 3, 19, 17]
constants:
  stem: {type: "float32[21, 3, 5, 4]", file: weights.npz}
  filters: {type: "float32[21, 1, 3, 3]", file: weights.npz}
  head: {type: "float32[77, 420]", file: weights.npz}
nodes:
  features: {op: conv2d, inputs: {x: x, weight: stem}, attrs: {stride: 2, pad: 2}}
  pooled: {op: max_pool2d, inputs: {x: features}}
  each: {op: depthwise_conv2d, inputs: {x: pooled, weight: filters}, attrs: {pad: 1}}
  flat: {op: reshape, inputs: {x: each}, attrs: {shape: [N, 420]}}
  logits: {op: fully_connected, inputs: {x: flat, weight: head}}
outputs:
  y: logits
---
graph: dense
doc: Deeper than one block of a panel, over `...`.
types:
  T: [float32, float64]
inputs:
  x: T[..., 420]
constants:
  head: {type: "T[77, 420]", file: weights.npz}
nodes:
  logits: {op: fully_connected, inputs: {x: x, weight: head}}
outputs:
  y: logits
---
graph: perceptron
inputs:
  x: float32[N, 21]
constants:
  hidden: {type: "float32[40, 21]", file: weights.npz}
  last: {type: "float32[5, 40]", file: weights.npz}
nodes:
  a: {op: fully_connected, inputs: {x: x, weight: hidden}}
  b: {op: tanh, inputs: {x: a}}
  c: {op: fully_connected, inputs: {x: b, weight: last}}
outputs:
  y: c
---
graph: pooled
doc: A layer that a mean reads, and one that reads a normalised layer.
inputs:
  x: float32[N, 420, 7, 7]
  rows: float32[N, Tokens, 420]
constants:
  pointwise: {type: "float32[77, 420, 1, 1]", file: weights.npz}
  head: {type: "float32[77, 420]", file: weights.npz}
  back: {type: "float32[420, 77]", file: weights.npz}
nodes:
  features: {op: conv2d, inputs: {x: x, weight: pointwise}}
  active: {op: relu, inputs: {x: features}}
  mean: {op: global_average_pool, inputs: {x: active}}
  down: {op: fully_connected, inputs: {x: rows, weight: head}}
  normal: {op: rms_norm, inputs: {x: down}}
  up: {op: fully_connected, inputs: {x: normal, weight: back}}
outputs:
  y: mean
  z: up
---
graph: heads
doc: Attention, spelt out.
inputs:
  x: float32[B, S, 24]
nodes:
  split: {op: reshape, inputs: {x: x}, attrs: {shape: [B, S, 3, 8]}}
  queries: {op: transpose, inputs: {x: split}, attrs: {axes: [0, 2, 1, 3]}}
  keys: {op: transpose, inputs: {x: split}, attrs: {axes: [0, 2, 3, 1]}}
  scores: {op: matmul, inputs: {a: queries, b: keys}}
  weights: {op: softmax, inputs: {x: scores}}
  values: {op: tanh, inputs: {x: queries}}
  mixed: {op: matmul, inputs: {a: weights, b: values}}
outputs:
  y: mixed
---
graph: endless_weight
doc: Padding must not meet an infinite weight.
inputs:
  x: float32[1, 2, 4, 4]
constants:
  w: {type: "float32[2, 2, 3, 3]", file: weights.npz, key: endless}
nodes:
  y: {op: conv2d, inputs: {x: x, weight: w}, attrs: {pad: 1}}
outputs:
  y: y
---
graph: experts
doc: A band of two products, whose packed weights differ along a shared axis.
inputs:
  x: float32[3, M, 40]
constants:
  up: {type: "float32[3, 40, 48]", file: weights.npz}
  down: {type: "float32[3, 48, 36]", file: weights.npz}
nodes:
  wide: {op: matmul, inputs: {a: x, b: up}}
  narrow: {op: matmul, inputs: {a: wide, b: down}}
outputs:
  y: narrow
