"""How large an op may be. Past these, a spec is refused before later passes can run out of stack or time."""

MAX_TEXT = 100_000  # characters in one body or expression
MAX_NESTING = 100  # levels of syntax, through inlined helpers too
MAX_CHAIN = 1000  # operands that operators join from left to right, as in a flat sum
MAX_DEPTH = 160  # levels of one typed expression
MAX_NODES = 20_000  # operations in one program, with helpers inlined
MAX_OPERANDS = 32  # arguments of one call, clauses of one generator
MAX_VARIANTS = 512  # combinations of dtypes and choices
MAX_TYPING_ROUNDS = 32  # passes over a body in which a local still widens
MAX_SYNTAX_ERRORS = 20  # in one body
MAX_MESSAGE = 300  # characters of an `assert`'s message that a failed call shows
