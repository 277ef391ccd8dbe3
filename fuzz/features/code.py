"""Code with something to compute: floating point, loops, calls and kernels."""

from fuzz.draft import Draft


def floating_point(draft: Draft) -> None:
    """The last bits tell which operations were fused. The operands are opaque, so only the flags decide that."""
    unit = draft.any_unit()
    for index in range(3):
        values = {
            "index": index,
            "real": draft.pick("float", "double", "double", "long double"),
            "pragma": draft.pick("", '_Pragma("STDC FP_CONTRACT OFF")'),
            "body": draft.pick("return a * b - c;", "a *= b; return a - c;", "return c - a * b;", "return a / 7;"),
        }
        draft.define(unit, "API NOINLINE $real api_real$index$n($real a, $real b, $real c) { $pragma $body }", **values)
        call = "api_real$index$n(OPAQUE(1.0 / $k), OPAQUE($k.0), OPAQUE(1.0))"
        draft.run(unit, f'printf("real$index = %La\\n", (long double){call});', index=index)


def interpreter(draft: Draft) -> None:
    unit = draft.any_unit()
    operations = [draft.pick("x += $k;", "x ^= x >> 3;", "x *= 5;", "if (x & 4) x -= 9;") for _ in range(5)]
    if draft.chance(0.5):
        labels = ", ".join(f"&&op{code}" for code in range(len(operations)))
        start = f"static void *const labels[] = {{{labels}}};"
        arms = " ".join(f"op{code}: {operation} continue;" for code, operation in enumerate(operations))
        step = f"goto *labels[code]; {arms}"
    else:
        arms = " ".join(f"case {code}: {operation} break;" for code, operation in enumerate(operations))
        start, step = "", f"switch (code) {{ {arms} }}"
    loop = f"while (steps--) {{ unsigned code = (x + steps) % {len(operations)}; {step} }}"
    draft.define(unit, f"static unsigned interpret$n(unsigned x, int steps) {{ {start} {loop} return x; }}")
    draft.show([unit], "interpret$n(OPAQUE($k), OPAQUE(200))")


def call_tree(draft: Draft) -> None:
    """Small functions that call each other and share a static, for parts to import and inline."""
    unit = draft.any_unit()
    draft.define(unit, "static unsigned state$n = $k;")
    draft.define(unit, 'static unsigned node0$n(unsigned x) { return state$n += "a string of $k"[x % 12]; }')
    last = draft.random.randint(2, 6)
    for index in range(1, last + 1):
        draft.define(
            unit,
            """
            $kind unsigned node$index$n(unsigned x) {
              for (unsigned left = x % 3; left--;) x += node$first$n(x ^ $k);
              return node$second$n(x + 1);
            }""",
            kind=draft.pick("static", "static", "static NOINLINE", "static __attribute__((cold))", "API"),
            index=index,
            first=draft.random.randrange(index),
            second=index - 1,
        )
    draft.show([unit], "node$last$n(OPAQUE($k))", "state$n", last=last)


def kernels(draft: Draft) -> None:
    """OpenMP regions whose launches know some arguments, and whose arrays may be the same one."""
    (unit,) = [unit for unit in draft.units if unit.by_rabbet]
    draft.define(
        unit,
        """
        static ${inlining}long launch$n(unsigned *to, unsigned *from, int size, unsigned factor) {
        #pragma omp target map(tofrom: to[0:size]) map(tofrom: from[0:size])
          for (int i = 1; i < size; i++) $body
          long sum = 0;
          while (size--) sum += to[size];
          return sum;
        }""",
        inlining=draft.inlining(),
        body=draft.pick("to[i] += from[i - 1] * factor;", "{ to[i] = factor; from[i] += i; to[i] ^= from[0]; }"),
    )
    draft.define(unit, "static unsigned first$n[100] = {$k, 1, 2}, second$n[100] = {3, $k};")
    for _ in range(draft.random.randint(1, 3)):
        arrays = [draft.pick("first$n", "second$n") for _ in range(2)]
        numbers = [draft.pick("$k", "17", "OPAQUE($k)") for _ in range(2)]
        draft.show([unit], f"launch$n({', '.join([*arrays, *numbers])})")
