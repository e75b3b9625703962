op: gated
types: {T: [bfloat16, float16]}
inputs: {x: "T[..., M, K]", gate: "T[N, K]", up: "T[K, N]"}
outputs: {y: "float32[..., M, N]"}
compute: |
  y[..., m, n] = sigmoid(sum(x[..., m, k] * gate[n, k] for k in range(K))) * sum(x[..., m, k] * up[k, n] for k in range(K))
---
op: mixed
doc: One operand is an expression in float32, and lies across its sum.
types: {T: [bfloat16, float16]}
inputs: {x: "float32[K, M]", w: "T[N, K]"}
outputs: {y: "float32[M, N]"}
compute: |
  y[m, n] = sum(x[k, m] * x[k, m] * w[n, k] for k in range(K))
---
op: rounded
inputs: {a: "float32[M, K]", b: "float32[K, N]"}
outputs: {y: "float32[M, N]"}
compute: |
  y[m, n] = 2 * sum(tf32(a[m, k]) * b[k, n] for k in range(K))
---
op: bytes_product
inputs: {w: "int8[M, K]", x: "uint8[K, N]", zero: "uint8[]"}
outputs: {y: "int32[M, N]"}
compute: |
  y[m, n] = sum(w[m, k] * (x[k, n] - zero) for k in range(K))
---
op: channels_last
inputs: {x: "float16[W, 16]", w: "float16[3, 16, M]"}
outputs: {y: "float32[W, M]"}
compute: |
  y[j, m] = sum(x[j + q - 1, c] * w[q, c, m] for q in range(3) for c in range(16) if 0 <= j + q - 1 < W)
---
op: picked_rows
inputs: {table: "bfloat16[R, K]", at: "int32[M]", w: "bfloat16[N, K]"}
outputs: {y: "float32[M, N]"}
compute: |
  y[m, n] = sum(table[at[m], k] * w[n, k] for k in range(K))
---
op: min_plus
inputs: {a: "float32[..., M, K]", b: "float32[K, N]"}
outputs: {y: "float32[..., M, N]"}
compute: |
  y[..., m, n] = min(a[..., m, k] + b[k, n] for k in range(K))
---
op: nibbles
inputs: {packed: "uint8[N, 16 * G]", scale: "float32[N, G]", x: "bfloat16[32 * G]"}
outputs: {y: "float32[N]"}
compute: |
  y[n] = sum((int32((packed[n, k // 2] >> uint8(4 * (k % 2))) & 15) - 8) * scale[n, k // 32] * x[k] for k in range(32 * G))
---
op: windowed
types: {T: [float32, bfloat16, float16]}
attrs: {window: 40}
inputs: {q: "T[..., S, D]", k: "T[..., S, D]", v: "T[..., S, V]"}
workspaces: {score: "float32[..., S, S]", top: "float32[..., S]", e: "float32[..., S, S]", total: "float32[..., S]", weight: "float32[..., S, S]"}
outputs: {y: "T[..., S, V]"}
compute: |
  score[..., i, j] = 3 * tanh(sum(q[..., i, d] * k[..., j, d] for d in range(D)) / sqrt(D)) if 0 <= i - j < window else -inf
  top[..., i] = max(score[..., i, j] for j in range(S))
  e[..., i, j] = exp(score[..., i, j] - top[..., i])
  total[..., i] = sum(e[..., i, j] for j in range(S))
  weight[..., i, j] = e[..., i, j] / total[..., i]
  y[..., i, d] = sum(weight[..., i, j] * v[..., j, d] for j in range(S))
---
op: decay
inputs: {keep: "float32[B, T]", x: "float32[B, T]"}
outputs: {y: "float32[B, T]"}
compute: |
  y[b, t] = x[b, t] + (keep[b, t] * y[b, t - 1] if t > 0 else 0)
---
op: diffuse
attrs: {steps: 3}
inputs: {start: "float32[..., N]"}
workspaces: {next: "float32[..., N]"}
outputs: {u: "float32[..., N]"}
compute: |
  u[..., i] = start[..., i]
  for t in range(steps):
      rate = 1 / (t + 2)
      for i in range(t + 1, N):
          next[..., i] = u[..., i] + rate * (u[..., i - 1] - u[..., i])
      for i in range(t + 1, N):
          u[..., i] = next[..., i]
---
op: shuffle_steps
attrs: {steps: 3}
inputs: {x: "float32[M, N]", order: "int32[M]", z: "bfloat16[M, K, K]"}
workspaces: {moved: "float32[M, N]", slope: "float32[M, K, K]"}
outputs: {new: {updates: x}, gaps: "float64[M, N, K]"}
compute: |
  for t in range(steps):
      for i in range(M):
          for j in range(N):
              moved[order[i], j] = new[i, j]
      slope[i, l, k] = z[i, l, k] - z[i, l, max(k - 1, 0)]
      gaps[i, j, l] = sum((float64(moved[i, j]) - slope[i, l, k]) ** 2 for k in range(K))
      if t % 2 == 1:
          new[i, j] = -moved[i, j]
      else:
          new[i, j] = moved[i, j] + t
