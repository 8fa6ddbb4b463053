"""The left sides of `match` arms."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ._native import counted, decode, encode, enum, enum_names, types

_KINDS = enum("CASE")
_NAMES = enum_names("CASE")


@dataclass(frozen=True)
class Case:
    """`Case.of("Cons", Case.bind(), Case.wildcard())` is `Cons(%head, _)`."""

    #: One of "wildcard", "bind", "constructor" and "tuple".
    kind: str
    constructor: str = ""
    fields: tuple[Case, ...] = ()

    @staticmethod
    def wildcard() -> Case:
        return Case("wildcard")

    @staticmethod
    def bind() -> Case:
        return Case("bind")

    @staticmethod
    def of(constructor: str, *fields: Case) -> Case:
        return Case("constructor", constructor, fields)

    @staticmethod
    def tuple_of(*fields: Case) -> Case:
        return Case("tuple", "", fields)


def variable_count(case: Case) -> int:
    return (case.kind == "bind") + sum(map(variable_count, case.fields))


def case_to_c(case: Case) -> Any:
    fields = counted(types.case, map(case_to_c, case.fields))
    return types.case(_KINDS[case.kind], encode(case.constructor or None), *fields)


def case_from_c(raw: Any) -> Case:
    return Case(_NAMES[raw.kind], decode(raw.constructor), tuple(map(case_from_c, raw.fields[: raw.field_count])))
