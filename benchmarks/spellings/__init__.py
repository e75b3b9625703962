"""Jobs that are each spelt in several ways: as a NumPy user, a Numba user and a mathematician would.

`<job>.yaml` has one op for each spelling, all with the same signature.
"""
