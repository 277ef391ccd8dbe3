"""Kerf's grammar. A line holds one statement, and `#` starts a comment.

statement  = "def" NAME "(" NAME, ... ")" "=" expression | "let" NAME "=" expression | expression
expression = "if" expression "then" expression "else" expression | expression OPERATOR expression | "-" expression
           | NUMBER | NAME | NAME "(" expression, ... ")" | "(" expression ")"
"""

import re
from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")

PRECEDENCE = {"<": 1, ">": 1, "<=": 1, ">=": 1, "==": 1, "!=": 1, "+": 2, "-": 2, "*": 3, "/": 3, "%": 3}
KEYWORDS = ("def", "let", "if", "then", "else")
END = "the end of the line"


class KerfError(Exception):
    pass


class Name(NamedTuple):
    name: str


class Call(NamedTuple):
    name: str
    arguments: list["Expression"]


class Binary(NamedTuple):
    operator: str
    left: "Expression"
    right: "Expression"


class Choice(NamedTuple):
    condition: "Expression"
    then: "Expression"
    otherwise: "Expression"


class Definition(NamedTuple):
    name: str
    parameters: list[str]
    body: "Expression"


class Let(NamedTuple):
    name: str
    value: "Expression"


Expression: TypeAlias = float | Name | Call | Binary | Choice
Statement: TypeAlias = Definition | Let | Expression


def parse(line: str) -> Statement | None:
    """None for a line that holds nothing."""
    tokens = re.findall(r"[0-9]+\.?[0-9]*|\w+|[<>=!]=|\S", line.partition("#")[0])
    return _Parser(tokens).statement() if tokens else None


class _Parser:
    def __init__(self, tokens: list[str]) -> None:
        self._tokens = [END, *reversed(tokens)]

    def statement(self) -> Statement:
        statement: Statement
        if self._skip("def"):
            statement = Definition(self._name(), self._listed(self._name), self._after("="))
        elif self._skip("let"):
            statement = Let(self._name(), self._after("="))
        else:
            statement = self._expression()
        self._expect(END)
        return statement

    def _expression(self, above: int = 0) -> Expression:
        left = self._operand()
        while PRECEDENCE.get(self._tokens[-1], 0) > above:
            operator = self._tokens.pop()
            left = Binary(operator, left, self._expression(PRECEDENCE[operator]))
        return left

    def _operand(self) -> Expression:
        if self._skip("if"):
            return Choice(self._expression(), self._after("then"), self._after("else"))
        if self._skip("-"):
            return Binary("*", -1.0, self._operand())
        if self._skip("("):
            inner = self._expression()
            self._expect(")")
            return inner
        if self._tokens[-1][0] in "0123456789":
            return float(self._tokens.pop())
        name = self._name()
        return Call(name, self._listed(self._expression)) if self._tokens[-1] == "(" else Name(name)

    def _listed(self, item: Callable[[], T]) -> list[T]:
        self._expect("(")
        items: list[T] = []
        while not self._skip(")"):
            if items:
                self._expect(",")
            items.append(item())
        return items

    def _after(self, token: str) -> Expression:
        self._expect(token)
        return self._expression()

    def _name(self) -> str:
        if not self._tokens[-1].isidentifier() or self._tokens[-1] in KEYWORDS:
            raise KerfError(f"expected a name or a value, but found {self._tokens[-1]}")
        return self._tokens.pop()

    def _expect(self, token: str) -> None:
        if not self._skip(token):
            raise KerfError(f"expected {token}, but found {self._tokens[-1]}")

    def _skip(self, token: str) -> bool:
        return self._tokens[-1] == token and bool(self._tokens.pop())
