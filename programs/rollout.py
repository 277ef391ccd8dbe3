"""A giant function of the shape that CasADi writes: one operation a statement, over variables that are reused."""

import random

_STATES, _STEP_LENGTH = 6, 60
# The statements in all, for each one of the way forwards.
_GROWTH = 2.91
_MAIN = """
#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv) {
  static double controls[%d], gradient[sizeof controls / sizeof *controls];
  const double *arg[] = {controls};
  double *res[] = {gradient}, sum = 0;
  for (int round = argc > 1 ? atoi(argv[1]) : 1; round; round--) {
    for (int i = 0; i < sizeof controls / sizeof *controls; i++) controls[i] = (i %% 17 + 1e-6 * round) / 20;
    rollout(arg, res);
    for (int i = 0; i < sizeof controls / sizeof *controls; i++) sum += gradient[i];
  }
  printf("%%a\\n", sum);
}
"""
# Each is a result, and what it hands back to each operand when its own derivative is `d`.
_OPERATIONS = (
    ("{x}*{y}", "{d}*{y}", "{d}*{x}"),
    ("{x}*{y}", "{d}*{y}", "{d}*{x}"),
    ("{x}+{y}", "{d}", "{d}"),
    ("{x}-{y}", "{d}", "-{d}"),
    ("0.37*{x}", "0.37*{d}"),
    ("0.11*{x}", "0.11*{d}"),
)
_BOUNDED = ("sin({x})", "{d}*cos({x})")
# The number of the value that it makes, if any; its text, with `{}` for each operand; and the operands.
Assignment = tuple[int | None, str, list[int]]


def rollout(statements: int) -> str:
    """A program that takes the same step again and again, and then differentiates backwards through all of them."""
    lines, inputs = _assignments(statements)
    body, variables = _with_reused_variables(lines)
    declared = "".join(f"double a{number};\n" for number in range(variables))
    head = "#include <math.h>\nvoid rollout(const double **arg, double **res) {\n"
    return head + declared + "\n".join(body) + "\n}\n" + _MAIN % inputs


def _assignments(statements: int) -> tuple[list[Assignment], int]:
    """And the number of inputs."""
    lines: list[Assignment] = []

    def assign(text: str, **operands: int) -> int:
        used = {name: value for name, value in operands.items() if f"{{{name}}}" in text}
        lines.append((len(lines), text.format(**{name: f"{{{at}}}" for at, name in enumerate(used)}), [*used.values()]))
        return len(lines) - 1

    inputs = [assign(f"arg[0] ? arg[0][{number}] : 0") for number in range(_STATES)]
    states, tape = inputs[:], []
    while len(lines) * _GROWTH < statements:
        inputs.append(assign(f"arg[0] ? arg[0][{len(inputs)}] : 0"))
        chance, values = random.Random(1), [*states, inputs[-1]]
        for number in range(_STEP_LENGTH):
            result, *derivatives = _BOUNDED if number % 20 == 19 else chance.choice(_OPERATIONS)
            operands = {"x": values[-1], "y": chance.choice(values[: _STATES + 1])}
            values.append(assign(result, **operands))
            tape.append((values[-1], operands, derivatives))
        for at, state in enumerate(states):
            operands = {"x": state, "y": values[-1 - 7 * at]}
            states[at] = assign("0.99*{x}+0.001*{y}", **operands)
            tape.append((states[at], operands, ["0.99*{d}", "0.001*{d}"]))

    adjoints = {state: state for state in states}
    for value, operands, derivatives in reversed(tape):
        for operand, derivative in zip(operands.values(), derivatives, strict=False):
            share = adjoints[value] if derivative == "{d}" else assign(derivative, d=adjoints[value], **operands)
            adjoints[operand] = assign("{x}+{y}", x=adjoints[operand], y=share) if operand in adjoints else share
    lines += [(None, f"if (res[0]) res[0][{at}] = {{0}}", [adjoints[each]]) for at, each in enumerate(inputs)]
    return lines, len(inputs)


def _with_reused_variables(lines: list[Assignment]) -> tuple[list[str], int]:
    """The statements, and the number of variables."""
    last_uses = {operand: at for at, (_, _, operands) in enumerate(lines) for operand in operands}
    names: dict[int, str] = {}
    body, free, count = [], list[str](), 0
    for at, (value, text, operands) in enumerate(lines):
        spelled = text.format(*map(names.__getitem__, operands))
        free += [names[operand] for operand in dict.fromkeys(operands) if last_uses[operand] == at]
        if value is not None:
            if not free:
                free, count = [f"a{count}"], count + 1
            names[value] = free.pop()
            spelled = f"{names[value]} = {spelled}"
        body.append(f"{spelled};")
    return body, count
