"""Why a model cannot be imported."""

from collections.abc import Iterable
from dataclasses import dataclass

from opkiln.errors import BuildError

_NAMED_PLACES = 3


class Unsupported(Exception):
    """Raised while one node is converted. The message does not name the node."""


class NotKnown(Unsupported):
    """A size or a value is needed at import, and only a call gives it. `inputs` are those it is made from."""

    def __init__(self, message: str, inputs: frozenset[str] = frozenset()) -> None:
        super().__init__(message)
        self.inputs = inputs


@dataclass(frozen=True)
class Problem:
    """`place` is a node, an input or an initializer. `needs` is set where a call's arguments would help."""

    message: str
    place: str
    needs: frozenset[str] | None = None


class ModelError(BuildError):
    """A file is not an ONNX model, or the model uses what opkiln cannot express."""

    def __init__(self, message: str, problems: Iterable[Problem] = (), advice: str = "") -> None:
        self.problems = tuple(problems)
        places: dict[str, dict[str, None]] = {}
        for problem in self.problems:
            places.setdefault(problem.message, {})[problem.place] = None
        lines = [f"  {text}: {_listed(list(where))}" for text, where in places.items()]
        super().__init__("\n".join([message, *lines, *filter(None, [advice])]))


def _listed(places: list[str]) -> str:
    named = ", ".join(places[:_NAMED_PLACES])
    return f"{named} and {len(places) - _NAMED_PLACES} more" if places[_NAMED_PLACES:] else named
