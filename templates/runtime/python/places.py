"""The names of devices."""

from typing import NamedTuple

KINDS = ("cpu", "cuda", "opencl")  # in the order of `ok_device_kind`


class Place(NamedTuple):
    """Without an `ordinal`, whichever device of the kind holds the arrays, and else the first."""

    kind: str
    ordinal: int | None = None

    @staticmethod
    def parse(text: str) -> "Place | None":
        if text in ("cpu", "cpu:0"):
            return HOST
        kind, colon, number = text.partition(":")
        if kind not in KINDS[1:] or (
            colon and not (number.isascii() and number.isdigit() and len(number) < 9)
        ):
            return None
        return Place(kind, int(number) if colon else None)

    def agrees_with(self, other: "Place") -> bool:
        ordinals = (self.ordinal, other.ordinal)
        return self.kind == other.kind and (None in ordinals or self.ordinal == other.ordinal)

    def __str__(self) -> str:
        return self.kind if self.ordinal is None else f"{self.kind}:{self.ordinal}"


HOST = Place("cpu")
