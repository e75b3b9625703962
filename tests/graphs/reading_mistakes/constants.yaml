graph: constants
types: {Small: [int8]}
inputs: {x: "float32[N]"}
constants:
  empty: {type: "float32[2]"}
  ragged: {type: "float32[2, 2]", value: [[1, 2], [3]]}
  short: {type: "float32[3]", value: [1, 2]}
  fraction: {type: "int32[1]", value: [0.5]}
  huge: {type: "float16[]", value: 1e9}
  symbolic: {type: "float32[N]", value: 0}
  missing: {type: "float32[2]", file: w.safetensor}
  absent: {type: "float32[2]", file: v.safetensors}
  absent_too: {type: "float32[2]", file: v.safetensors}
  misspelt: {type: "float32[2]", file: w.safetensors, key: fc.bais}
  fc.weight: {type: "float32[3, 2]", file: w.safetensors}
  fc.bias: {type: "float64[2]", file: w.safetensors}
  cut: {type: "float32[2, 3]", file: cut.safetensors, key: fc.weight}
  pickled: {type: "float32[1]", file: objects.npy}
  zipped: {type: "float32[1]", file: objects.npz}
  narrow: {type: "Small[1]", file: wide.npy}
  filled: {type: "float32[100000, 100000]", value: 1}
outputs: {y: short}
