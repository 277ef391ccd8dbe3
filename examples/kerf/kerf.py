"""Kerf, a small language of numbers. Its REPL emits IR with llvmlite, and runs it on `rabbet.JIT`.

    kerf> def fib(n) = if n < 2 then n else fib(n - 1) + fib(n - 2)
    kerf> let scale = 2
    kerf> scale * fib(30)
    1664080

A function may name one that is not defined yet. It may be defined again, and its callers are not compiled again.
`print` is Python's, and `sqrt`, `exp`, `log`, `sin`, `cos` and `pow` are the C library's.
"""

import sys
from collections.abc import Iterator

from llvmlite import ir
from syntax import Binary, Call, Choice, Definition, Expression, KerfError, Let, Name, Statement, parse

import rabbet

NUMBER = ir.DoubleType()
ARITHMETIC = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv", "%": "frem"}
OUTSIDE = "outside "
FOREIGN = {"print": 1, "sqrt": 1, "exp": 1, "log": 1, "sin": 1, "cos": 1, "pow": 2}


class Emitter:
    """Makes a module of one function."""

    def __init__(self, name: str, parameters: list[str], arities: dict[str, int]) -> None:
        self.module, self.arities = ir.Module(), arities | {name: len(parameters)}
        function = self._function(name, len(parameters))
        self._locals = dict(zip(parameters, function.args, strict=True))
        self._builder = ir.IRBuilder(function.append_basic_block())

    def finish(self, body: Expression) -> ir.Module:
        self._builder.ret(self._emit(body))
        return self.module

    def _function(self, name: str, arity: int) -> ir.Function:
        if self.arities.setdefault(name, arity) != arity:
            raise KerfError(f"{name} takes {self.arities[name]} arguments, not {arity}")
        symbol, type_ = function_symbol(name), ir.FunctionType(NUMBER, [NUMBER] * arity)
        return self.module.globals.get(symbol) or ir.Function(self.module, type_, symbol)

    def _emit(self, expression: Expression) -> ir.Value:
        builder = self._builder
        match expression:
            case Name(name) if name in self._locals:
                return self._locals[name]
            case Name(name):
                symbol = variable_symbol(name)
                return builder.load(self.module.globals.get(symbol) or ir.GlobalVariable(self.module, NUMBER, symbol))
            case Call(name, arguments):
                return builder.call(self._function(name, len(arguments)), [self._emit(each) for each in arguments])
            case Binary(operator, left, right) if operator in ARITHMETIC:
                return getattr(builder, ARITHMETIC[operator])(self._emit(left), self._emit(right))
            case Binary(operator, left, right):
                return builder.uitofp(builder.fcmp_ordered(operator, self._emit(left), self._emit(right)), NUMBER)
            case Choice():
                return self._emit_choice(expression)
        return NUMBER(expression)

    def _emit_choice(self, choice: Choice) -> ir.Value:
        builder, outcomes = self._builder, []
        with builder.if_else(builder.fcmp_ordered("!=", self._emit(choice.condition), NUMBER(0))) as branches:
            for branch, expression in zip(branches, (choice.then, choice.otherwise), strict=True):
                with branch:
                    outcomes.append((self._emit(expression), builder.block))
        result = builder.phi(NUMBER)
        for value, block in outcomes:
            result.add_incoming(value, block)
        return result


class Session:
    def __init__(self, jit: rabbet.JIT) -> None:
        self._jit, self._arities = jit, dict[str, int]()
        self._variables: set[str] = set()
        jit.define("print", lambda value: show(value) or value)
        for name, arity in FOREIGN.items():
            parameters = ["x", "y"][:arity]
            self.execute(Definition(name, parameters, Call(OUTSIDE + name, list(map(Name, parameters)))))

    def execute(self, statement: Statement) -> float | None:
        match statement:
            case Definition(name, parameters, body):
                emitter = Emitter(name, parameters, self._arities)
                self._jit.add(emitter.finish(body), replace=True)
                self._arities = emitter.arities
            case Let(name, value):
                self._assign(variable_symbol(name), self._evaluate(value))
            case _:
                return self._evaluate(statement)
        return None

    def _evaluate(self, expression: Expression) -> float:
        unit = self._jit.add(Emitter("this line", [], self._arities).finish(expression))
        try:
            return float(self._jit.function(function_symbol("this line"))())
        finally:
            unit.remove()

    def _assign(self, symbol: str, value: float) -> None:
        if symbol not in self._variables:
            module = ir.Module()
            ir.GlobalVariable(module, NUMBER, symbol).initializer = NUMBER(0)
            self._jit.add(module)
            self._variables.add(symbol)
        self._jit.variable(symbol).value = value


def function_symbol(name: str) -> str:
    """Under its plain name, the linker and the optimizer would take a user's `abs` or `sqrt` for the C library's."""
    return name.removeprefix(OUTSIDE) if name.startswith(OUTSIDE) else f"{name}()"


def variable_symbol(name: str) -> str:
    return f"${name}"


def show(value: float) -> None:
    print(f"{value:.15g}")


def lines() -> Iterator[str]:
    try:
        while True:
            yield input("kerf> " if sys.stdin.isatty() else "")
    except (EOFError, KeyboardInterrupt):
        return


def main() -> None:
    with rabbet.JIT(optimize="whole") as jit:
        session = Session(jit)
        for line in lines():
            try:
                if (statement := parse(line)) is not None and (value := session.execute(statement)) is not None:
                    show(value)
            except (KerfError, RecursionError, rabbet.RabbetError) as error:
                print(f"error: {error}")


if __name__ == "__main__":
    main()
