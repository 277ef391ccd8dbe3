"""Has CasADi write one giant function: the cost of steering a cart with a pole, and its gradient.

python programs/casadi_rollout.py STATEMENTS OUT.c
"""

import sys
from pathlib import Path

import casadi

_STATEMENTS_PER_STEP, _SECONDS_PER_STEP = 375, 0.01
_MAIN = """
#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv) {
  static double start[4] = {0.1, 0.2, 0.3, 0.4}, forces[STEPS], cost, gradient[STEPS];
  const double *arg[] = {start, forces};
  double *res[] = {&cost, gradient};
  for (int i = 0; i < STEPS; i++) forces[i] = sin(i);
  for (int round = argc > 1 ? atoi(argv[1]) : 1; round; round--, start[0] += 1e-9) rollout(arg, res, 0, 0, 0);
  for (int i = 0; i < STEPS; i++) printf("%a %a\\n", cost, gradient[i]);
}
"""


def _slope(state: casadi.SX, force: casadi.SX) -> casadi.SX:
    sine, cosine, spin = casadi.sin(state[1]), casadi.cos(state[1]), state[3] ** 2
    mass = 1.1 + 0.2 * sine * sine
    cart = (force + 0.2 * sine * (0.5 * spin + 9.81 * cosine)) / mass
    pole = (-force * cosine - 0.1 * spin * cosine * sine - 1.3 * 9.81 * sine) / (0.5 * mass)
    return casadi.vertcat(state[2], state[3], cart, pole)


def source(steps: int) -> str:
    start, forces = casadi.SX.sym("start", 4), casadi.SX.sym("forces", steps)
    state, cost, time = start, 0, _SECONDS_PER_STEP
    for force in casadi.vertsplit(forces):
        first = _slope(state, force)
        second = _slope(state + time / 2 * first, force)
        third = _slope(state + time / 2 * second, force)
        state = state + time / 6 * (first + 2 * second + 2 * third + _slope(state + time * third, force))
        cost += casadi.sumsqr(state) + 0.1 * force**2
    generator = casadi.CodeGenerator("generated")
    generator.add(casadi.Function("rollout", [start, forces], [cost, casadi.gradient(cost, forces)]))
    return generator.dump() + _MAIN.replace("STEPS", str(steps))


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(source(round(int(sys.argv[1]) / _STATEMENTS_PER_STEP)))
