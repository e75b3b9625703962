op: lstm
doc: |
  One LSTM layer over `L` steps. It returns every hidden state, then the last hidden and cell states.

  The weights are laid out as in torch: the rows of the input, forget, cell and output gates, in that order.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  x: T[..., L, D]
  weight_ih: T[4 * H, D]
  weight_hh: T[4 * H, H]
  bias:
    type: T[4 * H]
    default: 0
    doc: The sum of torch's two biases.
  h0:
    type: T[..., H]
    default: 0
  c0:
    type: T[..., H]
    default: 0
workspaces:
  projected: T[..., L, 4 * H]
  gates: T[..., 4 * H]
  cell: T[..., H]  # unlike `c`, it is not rounded to 16 bits at each step
outputs:
  y: T[..., L, H]
  h: T[..., H]
  c: T[..., H]
compute: |
  # The input's share of the gates depends on no earlier step, so it is one matrix product.
  projected[..., t, g] = bias[g] + sum(x[..., t, d] * weight_ih[g, d] for d in range(D))
  h[..., j] = h0[..., j]
  cell[..., j] = c0[..., j]
  for t in range(L):
      for g in range(4 * H):
          gates[..., g] = projected[..., t, g] + sum(weight_hh[g, j] * h[..., j] for j in range(H))
      for j in range(H):
          admit, forget = sigmoid(gates[..., j]), sigmoid(gates[..., H + j])
          candidate, emit = tanh(gates[..., 2 * H + j]), sigmoid(gates[..., 3 * H + j])
          cell[..., j] = forget * cell[..., j] + admit * candidate
          h[..., j] = emit * tanh(cell[..., j])
          y[..., t, j] = h[..., j]
  c[..., j] = cell[..., j]
examples:
  - sizes: {"...": [8], L: 16, D: 48, H: 64}
    ranges: {weight_ih: [-0.1, 0.1], weight_hh: [-0.05, 0.05]}
