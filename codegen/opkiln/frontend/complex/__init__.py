"""Complex numbers, which no statement outside the front end holds.

`rules` types them like any other value. `parts` then splits a finished program into real and imaginary
parts, by the `formulas` of each function.
"""
