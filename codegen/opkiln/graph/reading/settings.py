"""A node's `attrs`: run-time attrs, choices, type variables and `axis`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NoReturn

from opkiln.frontend.declarations import Declarations
from opkiln.frontend.functions import DTYPES
from opkiln.frontend.lowering import Lowerer
from opkiln.frontend.mistakes import Abandoned, each
from opkiln.frontend.promotion import literal
from opkiln.frontend.scope import BROKEN, Binding, ChoiceName, Refused
from opkiln.frontend.syntax import identifiers, parse_expression
from opkiln.ir.conversion import convert, fits
from opkiln.ir.expressions import Expr
from opkiln.ir.program import Choice, ChoiceAttr, Signature
from opkiln.spec.diagnostics import Location
from opkiln.spec.dtypes import DType
from opkiln.spec.graph_model import NodeSpec, Setting
from opkiln.spec.model import Entry, Text
from opkiln.spec.suggest import listing, spelling_fix

AXIS = "axis"

AttrEntry = Entry[Setting | tuple[Setting, ...]]

_KINDS = {DType.BOOL: "a bool", DType.INT64: "an int", DType.FLOAT64: "a float"}
_FIXES = {
    DType.BOOL: "write `true`, `false` or a comparison",
    DType.INT64: "write an integer; divide with `//`",
    DType.FLOAT64: "write a number",
}


@dataclass(frozen=True)
class Settings:
    """A type may be one of the graph's variables, and a choice one of its choices, or an expression.

    In a view's `lists`, None stands for `...`.
    """

    locations: Mapping[str, Location]
    scalars: dict[str, Expr] = field(default_factory=dict)
    types: dict[str, DType | str] = field(default_factory=dict)
    choices: dict[str, Choice | ChoiceAttr | Expr] = field(default_factory=dict)
    lists: dict[str, tuple[Expr | None, ...]] = field(default_factory=dict)

    @property
    def expressions(self) -> dict[str, list[Expr]]:
        """Those that a call works out, by attr."""
        listed = {name: [each for each in items if each is not None] for name, items in self.lists.items()}
        return {name: [value] for name, value in self.scalars.items()} | listed


def has_axis(signature: Signature) -> bool:
    ports = (*signature.inputs, *signature.outputs)
    return max((len(port.shape) for port in ports if port.batched), default=0) == 1


class SettingsReader:
    def __init__(self, declared: Declarations) -> None:
        self._declared = declared
        self._reporter = declared.session.reporter
        fix = "use the graph's attrs and sizes; pass a tensor under `inputs`"
        tensors: dict[str, Binding] = {
            port.name: Refused(f"`{port.name}` is a tensor, and an attr cannot read one", fix)
            for port in declared.signature.inputs
        }
        self._names = {**declared.names, **tensors}
        self._lowered: dict[str, Expr] = {}

    def of_op(self, node: NodeSpec, signature: Signature, optional: Iterable[str]) -> Settings:
        """`optional` are attrs that need no value although they have no default."""
        settings = Settings({entry.name.value: entry.location for entry in node.attrs})
        dtypes = {attr.var.name: attr.var.dtype for attr in signature.attrs}
        dtypes |= {AXIS: DType.INT64} if has_axis(signature) else {}
        choices = {attr.name: attr for attr in signature.choices}

        def read(entry: AttrEntry) -> None:
            name = entry.name.value
            self._check_known(entry, node, [*dtypes, *choices, *signature.types])
            if name in dtypes:
                settings.scalars[name] = self._scalar(self._single(entry), name, dtypes[name])
            elif name in choices:
                settings.choices[name] = self._choice(self._single(entry), choices[name])
            else:
                settings.types[name] = self._type(self._single(entry), name, signature.types[name])

        each(read, node.attrs)
        required = {attr.var.name for attr in signature.attrs if attr.default is None} - set(optional)
        self._check_given(node, settings, sorted(required))
        return settings

    def of_view(
        self, node: NodeSpec, scalars: Iterable[str], lists: Iterable[str], required: Iterable[str]
    ) -> Settings:
        settings = Settings({entry.name.value: entry.location for entry in node.attrs})

        def read(entry: AttrEntry) -> None:
            name = entry.name.value
            self._check_known(entry, node, [*scalars, *lists])
            if name in scalars:
                settings.scalars[name] = self._scalar(self._single(entry), name, DType.INT64)
            elif isinstance(entry.value, tuple):
                settings.lists[name] = tuple(each(lambda item: self._item(item, name), entry.value))
                if None in settings.lists[name][1:]:
                    self._fail(entry.location, f"`...` can only stand first in `{name}`", "put it first")
            else:
                self._fail(entry.location, f"`{name}` must be a list", "put it in brackets, without quotes")

        each(read, node.attrs)
        self._check_given(node, settings, required)
        return settings

    def shape(self, entry: AttrEntry) -> tuple[Expr, ...]:
        assert isinstance(entry.value, tuple)
        return tuple(each(lambda item: self._scalar(item, entry.name.value, DType.INT64), entry.value))

    def _fail(self, location: Location, message: str, fix: str) -> NoReturn:
        self._reporter.fail(location, message, fix)

    def _check_known(self, entry: AttrEntry, node: NodeSpec, names: list[str]) -> None:
        if entry.name.value not in names:
            fix = spelling_fix(entry.name.value, names) if names else f"remove it: `{node.op}` has no attrs"
            self._fail(entry.name.location, f"`{node.op}` has no attr `{entry.name}`", fix)

    def _check_given(self, node: NodeSpec, settings: Settings, required: Iterable[str]) -> None:
        if missing := [name for name in required if name not in settings.locations]:
            message = f"`{node.name}` gives no value for {listing(missing, 'and')}, which `{node.op}` needs"
            self._fail(node.location, message, f"add `{missing[0]}: ...` under the node's `attrs`")

    def _single(self, entry: AttrEntry) -> Setting:
        if isinstance(entry.value, tuple):
            self._fail(entry.location, f"`{entry.name}` takes one value, not a list", "remove the brackets")
        return entry.value

    def _item(self, setting: Setting, name: str) -> Expr | None:
        return None if setting.value == "..." else self._scalar(setting, name, DType.INT64)

    def _scalar(self, setting: Setting, name: str, dtype: DType) -> Expr:
        if not isinstance(setting, Text) and type(setting.value) is int and not fits(setting.value, dtype):
            self._fail(setting.location, f"`{setting.value}` does not fit `{name}`", _FIXES[dtype])
        value = self._expression(setting) if isinstance(setting, Text) else literal(setting.value).expr
        kind = (
            DType.FLOAT64 if value.dtype.is_float else DType.INT64 if value.dtype.is_integer else DType.BOOL
        )
        if kind != dtype and (kind, dtype) != (DType.INT64, DType.FLOAT64):
            message = f"`{name}` takes {_KINDS[dtype]}, but `{setting.value}` is {_KINDS[kind]}"
            self._fail(setting.location, message, _FIXES[dtype])
        return convert(value, dtype)

    def _expression(self, text: Text) -> Expr:
        if text.value not in self._lowered:
            # Each expression has the whole allowance of operations, however many nodes there are.
            session = replace(self._declared.session, nodes=0)
            expression = parse_expression(text, session.reporter)
            lowerer = Lowerer(session, expression.snippet, self._names)
            self._lowered[text.value] = lowerer.bounded(lowerer.value(expression.node).expr, expression.node)
        return self._lowered[text.value]

    def _choice(self, setting: Setting, attr: ChoiceAttr) -> Choice | ChoiceAttr | Expr:
        written = setting.value
        if written in attr.choices and not isinstance(written, bool):
            return attr.choices[attr.choices.index(written)]
        if isinstance(setting, Text):
            binding = self._names.get(setting.value)
            if isinstance(binding, ChoiceName):
                return binding.attr
            if binding == BROKEN:
                raise Abandoned
            if not ChoiceName(attr).is_named and identifiers(setting.value) <= self._names.keys():
                return self._expression(setting)
        fix = spelling_fix(str(written), map(str, attr.choices))
        self._reporter.report(setting.location, f"`{written}` is not a choice of `{attr.name}`", fix)
        raise Abandoned

    def _type(self, setting: Setting, name: str, dtypes: tuple[DType, ...]) -> DType | str:
        written = str(setting.value)
        if written in self._declared.signature.types:
            return written
        if self._names.get(written) == BROKEN:
            raise Abandoned
        if DTYPES.get(written) not in dtypes:
            self._fail(setting.location, f"`{name}` cannot be `{written}`", f"use {listing(dtypes)}")
        return DTYPES[written]
