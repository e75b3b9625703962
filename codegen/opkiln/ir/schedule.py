"""A schedule as data: the choices that turn a program into one plan."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

Setting = bool | int | str
Option = TypeVar("Option", bound=Setting)


@dataclass(frozen=True)
class Schedule:
    """Each key is a kind of choice and its subject, such as `compute score` or `unroll d.3'`.

    A pass offers only legal options. So a choice that is missing, or no longer fits, falls to the default,
    and no schedule can change a result by more than its rounding. `origin` tells the user where it came from.
    """

    choices: Mapping[str, Setting] = field(default_factory=dict)
    origin: str = field(default="the default", compare=False)

    def __str__(self) -> str:
        changes = ", ".join(f"{key} = {json.dumps(value)}" for key, value in self.choices.items())
        return f"{self.origin}: {changes}" if changes else self.origin

    def pick(self, key: str, options: Sequence[Option], default: Option) -> Option:
        return next((option for option in options if option == self.choices.get(key)), default)

    def to_json(self) -> str:
        return json.dumps(dict(self.choices), indent=2)

    @staticmethod
    def from_json(text: str) -> "Schedule":
        return Schedule(json.loads(text))
