"""A copy of Lua with the marks of a tracing JIT. `python -m programs.lua_marks [--plain] SCRIPT` runs it."""

import ctypes
import sys
import tempfile
from pathlib import Path

import programs
import rabbet
from rabbet.runtimes import INCLUDE_DIRECTORY

# A function's code is never freed, since compiled code knows it by its address. Locations lie in a hash table.
_PREAMBLE = """
#include <rabbet_trace.h>
RABBET_PURE static Instruction instruction_at(const Instruction *pc) { return *pc; }
RABBET_PURE static struct rabbet_location *location_at(const Instruction *pc) {
  static struct rabbet_location locations[1 << 16];
  return &locations[(size_t)pc / sizeof *pc % (1 << 16)];
}
#define jumped(pc) (at = location_at(pc))
#define vmfetch()"""
_EDITS = (
    ("lvm.c", "#define vmfetch()", _PREAMBLE),
    ("lvm.c", "  i = *(pc++); \\\n", "  pc = rabbet_promote_pointer(pc); i = instruction_at(pc++); \\\n"),
    (
        "lvm.c",
        "  int trap;\n#if LUA_USE_JUMPTABLE",
        "  int trap; struct rabbet_location *at = 0;\n#if LUA_USE_JUMPTABLE",
    ),
    ("lvm.c", "    vmfetch();\n    #if 0", "    rabbet_control_point_at(at); at = 0; vmfetch();\n    #if 0"),
    ("lvm.c", "#define LUA_CORE", "#define LUA_CORE\n#define LUA_USE_JUMPTABLE 0"),
    ("lvm.c", "{ pc += GETARG_sJ(i) + e; updatetrap(ci); }", "{ pc += GETARG_sJ(i) + e; updatetrap(ci); jumped(pc); }"),
    ("lvm.c", "pc -= GETARG_Bx(i);  /* jump back */", "pc -= GETARG_Bx(i), jumped(pc);"),
    ("lvm.c", "          pc -= GETARG_Bx(i);  /* jump back */", "          pc -= GETARG_Bx(i), jumped(pc);"),
    ("lvm.c", "          pc -= GETARG_Bx(i);  /* jump back */", "          pc -= GETARG_Bx(i), jumped(pc);"),
    (
        "lvm.c",
        "  base = ci->func + 1;\n  /* main loop",
        "  base = ci->func + 1; jumped(rabbet_promote_pointer(pc));\n  /* main loop",
    ),
    ("lfunc.c", "luaM_freearray(L, f->code, f->sizecode);", "G(L)->GCdebt -= f->sizecode * sizeof *f->code;"),
    ("lgc.c", "void luaC_step (", "#include <rabbet_trace.h>\nRABBET_OPAQUE void luaC_step ("),
)


def modules() -> tuple[Path, Path]:
    """Lua as it is, and its marked twin. Both are optimized as one module."""

    def optimized(edits: tuple[tuple[str, str, str], ...], out: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            joined = programs.lua_with_edits(edits, Path(scratch), [f"-I{INCLUDE_DIRECTORY}"])
            programs.run(*programs.tool("opt"), "-O2", joined, "-o", out)

    def twinned(out: Path) -> None:
        optimized(_EDITS, out)
        out.write_bytes(rabbet.twin(out, control_points="marked"))

    return programs.once("lua-whole.bc", lambda out: optimized((), out)), programs.once("lua-tracing.bc", twinned)


def main(*arguments: str) -> int:
    plain, twin = modules()
    traces: list[rabbet.Trace] = []
    with rabbet.JIT(tiers=False) as jit:

        def compile_trace(trace: rabbet.Trace) -> int:
            jit.add(trace.to_ir(name := f"trace{len(traces)}", also=traces))
            traces.append(trace)
            return jit.address(name)

        jit.add(plain if "--plain" in arguments else twin)
        if "--plain" not in arguments:
            jit.on_trace(compile_trace, hot=20_000, length=500)
        status = jit.function("main")(2, (ctypes.c_char_p * 3)(b"lua", arguments[-1].encode(), None))
    print(f"{len(traces)} traces", file=sys.stderr)
    return int(status)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
