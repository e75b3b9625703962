"""A spec under construction: its declarations, and the YAML that they become."""

import textwrap
from dataclasses import dataclass, field, replace

FLOATS = ("float32",) * 5 + ("float64", "float64", "float16", "bfloat16")
INTEGERS = ("int32",) * 3 + ("int64", "int64", "int8", "int16", "uint8", "uint16", "uint32", "uint64")


@dataclass
class Tensor:
    """`kind` is float, complex, int or bool. An `index` input is only for the read that made it."""

    name: str
    kind: str
    dtype: str
    batched: bool
    axes: tuple
    is_input: bool = False
    is_read: bool = False
    is_output: bool = False
    default: int | None = None
    updates: str | None = None

    def at(self, *subscripts):
        return f"{self.name}[{', '.join(['...'] * self.batched + list(subscripts)) or '()'}]"

    def read(self, *subscripts):
        self.is_read = True
        # uint64 does not mix with signed types.
        return f"int64({self.at(*subscripts)})" if self.dtype == "uint64" else self.at(*subscripts)

    @property
    def declaration(self):
        if self.updates:
            return f"{self.name}: {{updates: {self.updates}}}"
        text = f"{self.dtype}[{', '.join(['...'] * self.batched + list(self.axes))}]"
        if self.default is not None:
            return f"{self.name}: {{type: '{text}', default: {self.default}}}"
        return f"{self.name}: {text}"


@dataclass(frozen=True)
class Scope:
    """Each index with the axis that it stays within, and the float locals."""

    batched: bool = False
    indices: dict = field(default_factory=dict)
    locals: tuple = ()

    def with_indices(self, indices):
        return replace(self, indices={**self.indices, **indices})

    def with_locals(self, *names):
        return replace(self, locals=self.locals + names)


class Draft:
    def __init__(self, name, random):
        self.name, self.random = name, random
        self.sizes = ["N", "M", "K", "P"][: random.choice([1, 2, 2, 3, 3, 4])]
        self.batched = self.chance(0.35)
        self.float_dtypes = list(dict.fromkeys(random.choices(FLOATS, k=2 if self.chance(0.1) else 1)))
        self.mixes_dtypes = self.chance(0.25)
        self.tensors, self.helpers, self.statements, self.requires = [], [], [], []
        self.attrs, self.dims = {}, {}
        self._counts = {}

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        return self.random.choice(options)

    def fresh(self, stem):
        self._counts[stem] = self._counts.get(stem, 0) + 1
        return f"{stem}{self._counts[stem]}"

    def attr(self, stem, declaration):
        self.attrs.setdefault(stem, declaration)
        return stem

    def axis(self):
        return self.pick("1", "2", "3", "8", "19") if self.chance(0.08) else self.pick(*self.sizes)

    def axes(self, rank):
        """Mostly different ones."""
        distinct = self.random.sample(self.sizes, len(self.sizes))
        return [distinct.pop() if distinct and self.chance(0.85) else self.axis() for _ in range(rank)]

    def dtype(self, kind):
        if kind == "float":
            return self.pick(*FLOATS) if self.mixes_dtypes and self.chance(0.5) else "T"
        if kind == "complex":
            return "complex128" if "float64" in self.float_dtypes else "complex64"
        return {"int": self.pick(*INTEGERS), "bool": "bool", "index": self.pick("int64", "int32")}[kind]

    def input(self, kind, axes, batched=False, dtype=None):
        stem = {"float": "x", "complex": "z", "int": "n", "bool": "keep", "index": "at"}[kind]
        tensor = Tensor(
            self.fresh(stem), kind, dtype or self.dtype(kind), batched, tuple(axes), is_input=True
        )
        self.tensors.append(tensor)
        return tensor

    def target(self, kind, axes, batched, dtype=None):
        """It can be read once `add` has given its statement."""
        return Tensor(self.fresh("t"), kind, dtype or self.dtype(kind), batched, tuple(axes))

    def updater(self, tensor):
        return replace(tensor, name=self.fresh("new"), is_input=False, is_read=False, updates=tensor.name)

    def add(self, text, *targets):
        self.statements.append(textwrap.dedent(text).strip("\n").rstrip())
        for target in targets:
            target.is_read = False
            if target not in self.tensors:
                self.tensors.append(target)

    def yaml(self):
        self._bind_everything()
        made = [tensor for tensor in self.tensors if not tensor.is_input]
        outputs = [t for t in made if t.is_output or t.updates or not t.is_read or self.chance(0.15)]
        sections = {
            "types": [f"T: [{', '.join(self.float_dtypes)}]"],
            "attrs": [f"{name}: {text}" for name, text in self.attrs.items()],
            "inputs": [tensor.declaration for tensor in self.tensors if tensor.is_input],
            "requires": [f"- {condition}" for condition in dict.fromkeys(self.requires)],
            "dims": [f"{name}: {text}" for name, text in self.dims.items()],
            "workspaces": [tensor.declaration for tensor in made if tensor not in outputs],
            "outputs": [tensor.declaration for tensor in outputs],
        }
        lines = [f"op: {self.name}"]
        for key, entries in sections.items():
            lines += [f"{key}:", *(f"  {entry}" for entry in entries)] if entries else []
        lines += self._example()
        body = "\n".join([text for _, _, text in self.helpers] + self.statements)
        return "\n".join([*lines, "compute: |", textwrap.indent(body, "  "), ""])

    def _example(self):
        """It hints that some sizes are short, at lengths that `verify` tries."""
        used = [size for size in self.sizes if any(size in t.axes for t in self.tensors if t.is_input)]
        if len(used) < 2 or not self.chance(0.15):
            return []
        sizes = {used[0]: 4096} | {size: self.pick(1, 2, 3) for size in used[1:]}
        return ["examples:", f"  - sizes: {sizes}"]

    def _bind_everything(self):
        """Gives each size, `T` and `...` a required input; then makes some other inputs optional."""
        inputs = [tensor for tensor in self.tensors if tensor.is_input]
        text = " ".join(
            [*self.statements, *self.dims.values(), *self.requires, *(h[2] for h in self.helpers)]
        )
        text += " ".join(axis for tensor in self.tensors for axis in tensor.axes)
        updated = {tensor.updates for tensor in self.tensors}

        def binder(accepts, axes=(), batched=False):
            return next(filter(accepts, inputs), None) or self.input("float", axes, batched, "T")

        needed = [binder(lambda t, size=size: size in t.axes, [size]) for size in self.sizes if size in text]
        needed.append(binder(lambda tensor: tensor.dtype == "T"))
        if any(tensor.batched for tensor in self.tensors):
            needed.append(binder(lambda tensor: tensor.batched, batched=True))
        for tensor in inputs:
            plain = all(axis in self.sizes for axis in tensor.axes) and tensor.kind in ("float", "int")
            if plain and tensor not in needed and tensor.name not in updated and self.chance(0.12):
                tensor.default = self.pick(0, 1, 2)
