# The ops of a Llama-style decoder, which chat.py wires into a graph. T tokens follow `past` earlier ones.
op: embed
private: true
inputs:
  tokens: int64[T]
  table: bfloat16[Vocabulary, Width]
outputs:
  y: float32[T, Width]
compute: |
  y[t, i] = table[tokens[t], i]
---
op: dense
private: true
types:
  W: [float32, bfloat16]
inputs:
  x: float32[T, K]
  weight: W[N, K]
outputs:
  y: float32[T, N]
compute: |
  y[t, n] = sum(x[t, k] * weight[n, k] for k in range(K))
---
op: dense_int8
doc: Each block of 32 weights has a scale.
private: true
inputs:
  x: float32[T, 32 * Blocks]
  weight: int8[N, 32 * Blocks]
  scale: float32[N, Blocks]
outputs:
  y: float32[T, N]
compute: |
  y[t, n] = sum(weight[n, k] * scale[n, k // 32] * x[t, k] for k in range(32 * Blocks))
---
op: dense_int4
doc: The same with two weights in a byte, the first in its low half. They are stored plus 8.
private: true
inputs:
  x: float32[T, 32 * Blocks]
  weight: uint8[N, 16 * Blocks]
  scale: float32[N, Blocks]
outputs:
  y: float32[T, N]
compute: |
  y[t, n] = sum(
      (int32((weight[n, k // 2] >> uint8(4 * (k % 2))) & 15) - 8) * scale[n, k // 32] * x[t, k]
      for k in range(32 * Blocks)
  )
---
op: rotary_angles
private: true
attrs:
  past: {type: int}
  count: {type: int}
inputs:
  frequency: float32[Pairs]
outputs:
  cosine: float32[count, Pairs]
  sine: float32[count, Pairs]
compute: |
  cosine[t, p] = cos((past + t) * frequency[p])
  sine[t, p] = sin((past + t) * frequency[p])
---
op: rotate
doc: The rotary embedding. Feature p of each head pairs with feature p + Pairs.
private: true
inputs:
  x: float32[T, Heads, 2 * Pairs]
  cosine: float32[T, Pairs]
  sine: float32[T, Pairs]
outputs:
  y: float32[T, Heads, 2 * Pairs]
compute: |
  y[t, h, d] = (
      x[t, h, d] * cosine[t, d] - x[t, h, d + Pairs] * sine[t, d] if d < Pairs
      else x[t, h, d] * cosine[t, d - Pairs] + x[t, h, d - Pairs] * sine[t, d - Pairs]
  )
---
op: append
doc: Writes the new keys and values into the cache, in place.
private: true
attrs:
  past: {type: int}
inputs:
  cache: float32[2, Groups, Capacity, D]
  key: float32[T, Groups, D]
  value: float32[T, Groups * D]
requires:
  - 0 <= past <= Capacity - T
outputs:
  new_cache: {updates: cache}
compute: |
  for t in range(T):
      for g in range(Groups):
          for d in range(D):
              new_cache[0, g, past + t, d] = key[t, g, d]
              new_cache[1, g, past + t, d] = value[t, g * D + d]
---
op: attend
doc: Causal attention over the filled part of the cache. The heads of a group share their keys and values.
private: true
attrs:
  past: {type: int}
inputs:
  query: float32[T, Groups, Heads, D]
  cache: float32[2, Groups, Capacity, D]
dims:
  Filled: past + T
requires:
  - 0 <= past <= Capacity - T
workspaces:
  score: float32[Groups, Heads, T, Filled]
  top: float32[Groups, Heads, T]
  weight: float32[Groups, Heads, T, Filled]
  total: float32[Groups, Heads, T]
outputs:
  y: float32[T, Groups, Heads, D]
compute: |
  score[g, h, t, s] = -inf if s > past + t else (
      sum(query[t, g, h, d] * cache[0, g, s, d] for d in range(D)) / sqrt(D)
  )
  top[g, h, t] = max(score[g, h, t, s] for s in range(Filled))
  weight[g, h, t, s] = exp(score[g, h, t, s] - top[g, h, t])
  total[g, h, t] = sum(weight[g, h, t, s] for s in range(Filled))
  y[t, g, h, d] = sum(weight[g, h, t, s] * cache[1, g, s, d] for s in range(Filled)) / total[g, h, t]
