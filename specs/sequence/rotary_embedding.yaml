op: rotary_embedding
doc: >-
  Rotary position embedding: turn each pair of features through an angle that depends on its position. The
  angles come as tables, so any base, offset or frequency scaling can be used. The usual angle for position
  `s` and pair `p` is `s * 10000 ** (-p / Pairs)`.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  pairing:
    choices: [halves, adjacent]
    doc: Feature p pairs with p + Pairs, as in GPT-NeoX; or feature 2p with 2p + 1, as in GPT-J.
inputs:
  x: T[..., S, 2 * Pairs]
  cosine: T[S, Pairs]
  sine: T[S, Pairs]
outputs:
  y: T[..., S, 2 * Pairs]
compute: |
  def turn(s, p, own, partner):
      return own * cosine[s, p] + partner * sine[s, p]
  def by_halves(s, d):
      return (
          turn(s, d, x[..., s, d], -x[..., s, d + Pairs]) if d < Pairs
          else turn(s, d - Pairs, x[..., s, d], x[..., s, d - Pairs])
      )
  def by_neighbours(s, d):
      p = d // 2
      return turn(s, p, x[..., s, d], -x[..., s, 2 * p + 1] if d % 2 == 0 else x[..., s, 2 * p])
  y[..., s, d] = by_halves(s, d) if pairing == "halves" else by_neighbours(s, d)
examples:
  - doc: A quarter turn of the first pair, and none of the second.
    inputs: {x: [[1, 2, 3, 4]], cosine: [[0, 1]], sine: [[1, 0]]}
    outputs: {y: [[-3, 2, 1, 4]]}
  - inputs: {x: [[1, 2, 3, 4]], cosine: [[0, 1]], sine: [[1, 0]]}
    attrs: {pairing: adjacent}
    outputs: {y: [[-2, 1, 3, 4]]}
  - sizes: {"...": [2, 16], S: 512, Pairs: 64}
