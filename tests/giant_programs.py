"""Seeded programs with one long function, which print every result to the bit."""

import random

from rabbet.cutter.giants.limits import GiantLimits

SMALL_GIANTS = GiantLimits(giant=200, smallest_piece=12, largest_piece=50)

_PRELUDE = """
#include <math.h>
#include <stdio.h>
#include <string.h>
typedef struct { double x; int n; float y; } Pair;
static unsigned trail;
__attribute__((noinline)) static void note(unsigned n) { trail = trail * 31 + n; }
__attribute__((noinline)) static void halve(double *p) { *p *= 0.5; }
static double *kept;
__attribute__((noinline)) static void keep(double *p) { kept = p; }
static double square(double x) { return x * x; }
"""
_EXCEPTIONS = """
struct Guard { unsigned n; Guard(unsigned n) : n(n) { note(n); } ~Guard() { note(n + 1); } };
__attribute__((noinline)) static unsigned risky(unsigned n, unsigned mode) {
  if (n % 11 == mode) { if (n & 16) throw (int)n; if (n & 32) throw 2.5; throw "text"; }
  return n * 3;
}
"""
_MAIN = """
int main(int argc, char **argv) {
  for (unsigned mode = 0; mode < 24; mode++) {
    double in[8], out[8] = {0}, result = 0;
    for (int i = 0; i < 8; i++) in[i] = (argc + i * mode) * 0.137 - 1;
    %s
    printf("%%a %%u", result, trail);
    for (int i = 0; i < 8; i++) printf(" %%a", out[i]);
    puts("");
  }
}
"""
_CALL = "result = giant(mode % 7 ? in : 0, out, mode);"
_CATCH = " catch (int n) { note(n); } catch (double) { note(1); } catch (const char *) { note(2); }"


class _Writer:
    def __init__(self, seed, cxx):
        self.chance, self.cxx, self.names = random.Random(seed), cxx, 0
        self.reals = [f"a{n}" for n in range(self.chance.choice((4, 12, 40)))]
        self.constants = self.chance.choice((0.02, 0.02, 0.2))
        self.integers = [f"k{n}" for n in range(5)]
        self.temporaries, self.jumps = [], ["return a0;", "goto done;"]

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def place(self):
        pick = self.chance.randrange
        others = [f"w[{pick(6)}]", f"v[{self.integer()} % 4]", "pair.x", "seen", f"out[{pick(8)}]"]
        return self.chance.choice(self.reals if pick(4) else others)

    def real(self):
        pick = self.chance.random()
        if pick < self.constants:
            return f"{self.chance.uniform(0.1, 1):.3f}"
        return self.chance.choice(self.temporaries) if pick < 0.4 and self.temporaries else self.place()

    def integer(self):
        return self.chance.choice(self.integers)

    def condition(self):
        return self.chance.choice(
            [f"{self.real()} < {self.real()}", f"{self.integer()} & {1 << self.chance.randrange(9)}"]
        )

    def expression(self):
        a, b, c = self.real(), self.real(), self.real()
        return self.chance.choice([
            f"{a} * 0.37 + {b} * 0.61", f"sin({a} * {b} + {c})", f"({a} - {b}) / (2 + square({c}))",
            f"{self.condition()} ? {a} : {b} * 0.7", f"in ? in[{self.chance.randrange(8)}] : 0", a,
            f"cosf({a})", f"pow(fabs({a}) + 0.5, 0.3)", f"{self.integer()} % 100 * 0.01", "*kept + pair.y",
        ])  # fmt: skip

    def block(self, count, depth, jumps=()):
        outer, self.jumps = (len(self.temporaries), self.jumps), [*self.jumps, *jumps]
        text = "\n".join(self.statement(depth) for _ in range(count))
        self.temporaries, self.jumps = self.temporaries[: outer[0]], outer[1]
        return f"{{\n{text}\n}}"

    def statement(self, depth):
        pick, k = self.chance.randrange(100), self.integer()
        if pick < 50 or depth > 2:
            return f"{self.place()} = {self.expression()};"
        if pick < 62:
            return f"{k} = {self.integer()} * {2 * self.chance.randrange(99) + 1} + ({self.integer()} >> 3) + pair.n++;"
        if pick < 72:
            line = f"const double {(name := self.name('t'))} = {self.expression()};"
            self.temporaries.append(name)
            return line
        if pick < 79:
            other = f" else {self.block(2, depth + 1)}" if pick % 2 else ""
            return f"if ({self.condition()}) {self.block(2, depth + 1)}{other}"
        if pick < 82:
            body, i = self.block(3, depth + 1, ["break;", "continue;"]), self.name("i")
            loops = (
                f"for (unsigned {i} = 0; {i} < {k} % 4 && {i} < 3; {i}++) {body}",
                f"for (int {i} = 0; {i} < 2; {i}++) {body}",
            )
            return self.chance.choice([*loops, f"{{ unsigned {i} = 0; do {body} while (++{i} < mode % 3); }}"])
        if pick < 85:
            return f"if ({k} % 41 == mode) {self.chance.choice(self.jumps)}"
        if pick < 87:
            return f"switch ({k} % 5) {{ case 0: case 3: {self.block(1, 3)} case 1: note(7); break; default: {k}++; }}"
        if pick < 90:
            return (
                f"{{ double b[3] = {{{self.real()}, 1, 2}}; halve(b + {k} % 3); {self.place()} = b[0] + b[1] - b[2]; }}"
            )
        if pick < 93 or not self.cxx:
            return f"note({k});"
        if pick < 96:
            return f"{k} += risky({self.integer()} >> 2, mode);"
        if pick < 98:
            return f"Guard {self.name('g')}({k});"
        return f"try {self.block(4, depth + 1)} catch (int n) {{ {k} += n; }}"

    def stretch(self, count):
        """A long run of statements, perhaps inside a construct as long."""
        i, shape = self.name("i"), self.chance.randrange(8 if self.cxx else 6)
        body = self.block(count, 0, ["break;", "continue;"] if shape in (2, 3) else [])
        return [
            body, body, f"for (unsigned {i} = 0; {i} < mode % 4; {i}++) {body}",
            f"{{ unsigned {i} = 0; do {body} while (++{i} < mode % 3); }}", f"if (mode & 1) {body}",
            f"if (mode & 2) {body} else {self.block(count, 0) if shape == 5 else ''}",
            f"try {body} catch (double d) {{ a1 = d; }} catch (int n) {{ if (n & 1) throw; k0 = n; }}",
            f"try {body} catch (...) {{ note(9); }}",
        ][shape]  # fmt: skip


def giant_program(seed, statements=300, cxx=False):
    writer = _Writer(seed, cxx)
    starts = [writer.chance.choice([f"{n * 0.113 + 0.1:.3f}", f"mode * {n}.3e-2"]) for n in range(len(writer.reals))]
    stretches = writer.chance.choice((1, 1, 2))
    lines = [
        _PRELUDE + _EXCEPTIONS * cxx,
        "double giant(const double *in, double *__restrict out, unsigned mode) {",
        *(f"double {name} = {start};" for name, start in zip(writer.reals, starts, strict=True)),
        *(f"unsigned {name} = mode * {n + 3} + {n};" for n, name in enumerate(writer.integers)),
        "double w[6], v[4], seen = mode; Pair pair; pair.x = seen; pair.n = 1; pair.y = mode; keep(&seen);",
        *(f"w[{n}] = v[{n % 4}] = mode * 0.0{n + 1};" for n in range(6)),
        *(writer.stretch(statements // stretches) for _ in range(stretches)),
        "note(k0 + k1 + k2 + k3 + k4);",
        f"done: return {' + '.join(writer.reals)} + w[1] + v[2] + seen;\n}}",
        _MAIN % (f"try {{ {_CALL} }}{_CATCH}" if cxx else _CALL),
    ]
    return "\n".join(lines)


def straight_program(statements, *, live=True, before="", first="", last=""):
    """One statement a line. Unless `live`, nothing uses most results, which makes it quick to compile whole.

    `before` stands outside the function, and `first` and `last` around its statements.
    """
    chance, names = random.Random(statements), [f"a{n}" for n in range(8)]
    lines = [
        "#include <stdio.h>",
        before,
        "__attribute__((noinline)) double giant(const double *in) {",
        f"double unused, {', '.join(f'{name} = in[{n % 3}]' for n, name in enumerate(names))}; {first}",
    ]
    for number in range(statements):
        target, one, other = chance.sample(names, 3)
        target = target if live or number % 50 == 0 else "unused"
        lines.append(f"{target} = {one} * {chance.uniform(0.4, 0.6):.4f} + {other} / 2;")
    lines += [f"{last} return {' + '.join(names)}; }}", "double given[] = {1.5, 0.25, 0.5};"]
    return "\n".join([*lines, 'int main(void) { printf("%a\\n", giant(given)); }'])
