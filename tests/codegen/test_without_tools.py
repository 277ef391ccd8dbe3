"""libLLVM, set up in our own process, gives the very bytes that llc and clang give."""

from pathlib import Path

import pytest
from stock_tools import needs_own
from support import emit_bitcode, llvm, slow, write

from programs import tool
from rabbet.adapters.cc import flags
from rabbet.adapters.cc.in_parts import _backend_of
from rabbet.codegen import clang_flags, llc
from rabbet.codegen.backend import LibraryBackend
from rabbet.codegen.call_sites import describe_callees
from rabbet.codegen.levels import LEVELS
from rabbet.codegen.tasks import compile_part
from rabbet.layout.emit import assembler
from rabbet.layout.emit.tasks import instrument_part, map_part
from rabbet.llvm.context import Context, load_library
from rabbet.llvm.hacks import llc_setup
from rabbet.system.errors import HandOver, ModuleError, RabbetError
from rabbet.toolchain.discovery import find_toolchain
from rabbet.toolchain.jobs import read_jobs
from rabbet.toolchain.tools import run_command

SAMPLE = Path(__file__).with_name("sample.c")
LTO = "-function-sections -data-sections -addrsig"
needs_the_same_library = pytest.mark.skipif(bool(find_toolchain().tuned), reason="the tools have another libLLVM")


@pytest.fixture(autouse=True)
def libllvm(toolchain):
    load_library(toolchain.library)


@pytest.fixture
def no_tools(toolchain):
    return toolchain._replace(prefix="/nowhere")


def by_llc(bitcode, *llc_flags):
    return llvm("llc", "-O2", "-relocation-model=pic", *llc_flags, "-o", "-", stdin=bitcode)


def backend_with(llc_flags):
    return LibraryBackend(LEVELS["2"], llc_flags=tuple(llc_flags.split()))


@needs_own("llc")
@needs_the_same_library
@pytest.mark.parametrize(
    ("source_flags", "llc_flags"),
    [
        ("-g", ""),
        ("-g -xc++", LTO),
        ("-g", f"{LTO} -debugger-tune=lldb -generate-arange-section -stack-size-section -emulated-tls -crel"),
        ("-g -xc++", "-generate-type-units -strict-dwarf -dwarf-version=4 -emit-call-site-info -align-loops=64"),
        ("-mcmodel=kernel -fno-pic", "-relocation-model=static -trap-unreachable -x86-branches-within-32B-boundaries"),
        ("-fPIC", f"{LTO} -enable-tlsdesc -unique-section-names=0 -enable-machine-outliner -x86-relax-relocations=0"),
        ("--target=aarch64-linux-android -xc++", ""),
        ("--target=x86_64-unknown-freebsd -g", LTO),
    ],
)
def test_objects_are_llcs(source_flags, llc_flags, no_tools):
    bitcode = emit_bitcode(SAMPLE, *source_flags.split())
    with Context(keep_value_names=False) as context:
        describe_callees(module := context.read_bitcode(bitcode))
        described = module.to_bitcode() if module.has_debug_info else bitcode
    expected = by_llc(described, "-filetype=obj", *llc_flags.split())
    assert compile_part(backend_with(llc_flags), bitcode, no_tools) == expected


@needs_the_same_library
@pytest.mark.parametrize("output", ["-filetype=asm", llc.OBJECT])
def test_address_maps_and_block_sections_are_llcs(output, no_tools):
    bitcode = emit_bitcode(SAMPLE, "-g", "-xc++")
    plan = write("plan", "v1\nf _Z5scalePfS_i\nc 0 2\nc 1\n")
    for more in ("-pgo-analysis-map=br-prob", f"-basic-block-sections={plan}"):
        given = ["-relocation-model=pic", "-function-sections", "-basic-block-address-map", more, output]
        assert llc.compile_bitcode(bitcode, 2, given, no_tools) == by_llc(bitcode, *given)


@needs_the_same_library
@pytest.mark.parametrize("source_flags", ["", "-g -xc++", "-gdwarf-4", "-gline-tables-only -falign-functions=64"])
def test_counted_code_is_assembled_as_by_clang(source_flags, toolchain, no_tools, monkeypatch):
    backend = backend_with("")
    bitcode = emit_bitcode(write("sample.c", SAMPLE.read_text()), *source_flags.split())
    mapped = map_part(backend, bitcode, no_tools)
    ours = instrument_part(backend, bitcode, mapped, no_tools)
    monkeypatch.setattr(assembler, "_assemble_here", lambda *_: None)
    assert mapped != ours == instrument_part(backend, bitcode, mapped, toolchain)


def test_no_task_sees_the_flags_of_another(no_tools):
    bitcode = emit_bitcode(SAMPLE, "-g")
    plain = emit_bitcode(write("plain.c", "int f(int n) { return n > 9 ? f(n / 2) + f(n / 3) : n; }"), "-g")

    def compile_both():
        return [compile_part(backend_with(""), each, no_tools) for each in (bitcode, plain)]

    before = compile_both()
    unusual = f"{LTO} -mattr=+avx2 -generate-arange-section -x86-branches-within-32B-boundaries -dwarf-version=3"
    assert compile_part(backend_with(unusual), plain, no_tools) != before[1]
    assert compile_both() == before
    with pytest.raises(ModuleError, match="nonsense"):
        compile_part(backend_with(unusual), emit_bitcode(write("a.c", 'void f() { __asm__("nonsense"); }')), no_tools)
    assert compile_both() == before


@needs_own("llc")
@pytest.mark.parametrize("llc_flags", ["-x86-align-branch=jmp", "-I=headers", "-align-loops=many"])
def test_any_other_flag_is_left_to_llc(llc_flags, no_tools):
    with pytest.raises(RabbetError, match="cannot run '/nowhere/bin/llc'"):
        compile_part(backend_with(llc_flags), emit_bitcode(SAMPLE), no_tools)


@pytest.mark.parametrize("triple", ["i686-linux-gnu", "x86_64-linux-gnux32"])
def test_debug_info_has_its_own_targets_address_size(triple, toolchain):
    compile_part(backend_with(""), emit_bitcode(SAMPLE, "-g"), toolchain)
    code = compile_part(backend_with(""), emit_bitcode(SAMPLE, "-g", f"--target={triple}"), toolchain)
    assert b"addr_size = 0x04" in llvm("llvm-dwarfdump", "--debug-addr", write("a.o", code))


def test_a_distance_between_symbols_keeps_them_in_one_section(no_tools):
    ir = """@a = internal global i32 1
        @b = internal global i32 2
        @distance = constant i64 sub (i64 ptrtoint (ptr @a to i64), i64 ptrtoint (ptr @b to i64))"""
    code = compile_part(backend_with(LTO), emit_bitcode(write("a.ll", ir)), no_tools)
    assert b".data.a" not in code
    assert b".llvm_addrsig" in code


def job_for(*arguments):
    (job,), _ = read_jobs(run_command([*tool("clang"), "-###", "-c", *arguments, "-o", "a.o"]).messages.encode())
    return job


def in_our_process(job, toolchain):
    route = flags.route_of(job)
    bitcode = run_command(flags.front_end(job, route)).output
    backend = _backend_of(job, bitcode)
    with Context(keep_value_names=False) as context:
        module = context.read_bitcode(bitcode)
        return backend.generate(
            backend.optimize(module, toolchain) if route is flags.Route.PARTS else module, toolchain
        )


USUAL = [
    "-O2",
    "-O0 -g",
    "-O1 -g -fno-pic -fno-addrsig",
    "-O3 -g -xc++ -fPIC -march=haswell -ffunction-sections -fdata-sections -Wall -fvisibility=hidden -pthread",
    "-Os -g -glldb -fstack-protector-strong -fcf-protection -fstack-clash-protection -fno-omit-frame-pointer",
    "-O2 -ffast-math -march=x86-64-v3 -gline-tables-only",
    "-O2 -fno-vectorize -fno-slp-vectorize -fno-unroll-loops",
    "-O2 -g -xc++ --target=aarch64-linux-gnu -mbranch-protection=standard -ffp-contract=fast -fPIC",
    "-O1 -g -fsanitize=address,undefined",
]
UNUSUAL = [
    "-O1 -funroll-loops -fno-use-init-array -fno-zero-initialized-in-bss -femulated-tls -fstack-size-section",
    "-O2 -g -gdwarf64 -gstrict-dwarf -fforce-dwarf-frame -gdwarf-aranges -ggnu-pubnames -gno-column-info",
    "-O2 -gdwarf-4 -gpubnames -fstandalone-debug -xc++ -gsimple-template-names -gsce -fdebug-types-section",
    "-O2 -g -fno-eliminate-unused-debug-types -ffunction-sections -fno-unique-section-names -fseparate-named-sections",
    "-O2 -fPIC -fno-plt -mtls-dialect=gnu2 -Wa,-mrelax-relocations=no -falign-loops=64 -falign-functions=32",
    "-O2 -fno-pic -mcmodel=kernel -mno-red-zone -mstackrealign -mno-implicit-float -fno-direct-access-external-data",
    "-O2 -fPIC -fsemantic-interposition -ftls-model=initial-exec -fdirect-access-external-data -fno-verbose-asm",
    "-O2 -march=skylake-avx512 -mno-bmi -mprefer-vector-width=512 -mtune=znver3 -fdenormal-fp-math=preserve-sign",
    "-O2 -w -pedantic-errors -fno-caret-diagnostics -fno-show-column -fno-spell-checking -fno-diagnostics-show-option",
    "-O2 -w -pedantic -fdiagnostics-absolute-paths -ftemplate-backtrace-limit=3 -fmacro-backtrace-limit=3 -nostdinc",
    "-O2 -undef -static -std=gnu11 -fgnu89-inline -fgnu-keywords -ftrigraphs -fms-extensions -fbracket-depth=99",
    "-O2 -xc++ -std=c++20 -nostdinc++ -fno-gnu-keywords -fno-char8_t -ftemplate-depth=99 -fconstexpr-depth=99",
    "-O2 -xc++ -fchar8_t -fconstexpr-steps=999 -fsized-deallocation -faligned-new -fno-rtti -fno-threadsafe-statics",
    "-O2 -xc++ -fno-sized-deallocation -fno-use-cxa-atexit -fno-elide-constructors -fno-access-control -fno-exceptions",
    "-O2 -xc++ -fstrict-enums -fno-strict-return -ffinite-loops -fvisibility-inlines-hidden -finline-functions",
    "-O2 -funsigned-char -fshort-enums -fshort-wchar -fcommon -fno-strict-overflow -fno-strict-aliasing -fno-ident",
    "-O2 -ffreestanding -ftrapv -fstrict-flex-arrays=3 -fno-delete-null-pointer-checks -fno-finite-loops -fno-inline",
    "-O2 -fno-builtin -fmerge-all-constants -ftrivial-auto-var-init=zero -fzero-call-used-regs=used -fno-jump-tables",
    "-O2 -fno-builtin-memcmp -fno-inline-functions -fno-optimize-sibling-calls -fopenmp-simd -fno-math-errno",
    "-O2 -fexcess-precision=standard -fdiagnostics-show-template-tree -fansi-escape-codes -fdollars-in-identifiers",
    "-O2 -ftabstop=4 -fopenmp -frounding-math -ffp-exception-behavior=strict -fstack-protector",
    "-O2 -fstack-protector-all --param=ssp-buffer-size=4 -falign-functions=64",
]


@needs_the_same_library
@pytest.mark.parametrize("given", [*USUAL, *map(slow, UNUSUAL)])
def test_objects_are_clangs(given, no_tools):
    job = job_for(*given.split(), str(SAMPLE))
    assert run_command(job).status == 0
    assert in_our_process(job, no_tools) == Path("a.o").read_bytes()


@pytest.mark.slow
def test_every_flag_that_is_carried_over_has_been_compared():
    jobs = [job_for(*given.split(), str(SAMPLE)) for given in USUAL + UNUSUAL]
    seen = {name for job in jobs for name, _ in clang_flags._options(flags.backend_flags(job))}
    assert {*clang_flags._ALL_IN_THE_IR, *clang_flags._FOR_LLC, *clang_flags._FOR_LLC_WITH_VALUE} - seen == set()


@pytest.mark.parametrize(
    "given",
    ["-Oz", "-O1 -fvectorize", "-O2 -fveclib=libmvec", "-O2 -mcmodel=medium", "-O2 -m32", "-O2 -gsplit-dwarf -g"],
)
def test_any_other_flag_is_left_to_clang(given, no_tools):
    with pytest.raises(RabbetError, match="cannot run '/nowhere/bin/clang'"):
        in_our_process(job_for(*given.split(), str(SAMPLE)), no_tools)


@pytest.mark.parametrize(
    "code",
    [
        'void f(void) { __asm__("nonsense"); }',
        'void f(void) { __asm__(".warning \\"careful\\""); }',
        '__attribute__((warning("careful"))) void g(void); void f(void) { g(); }',
        'void g(void); void f(int n) { _Pragma("clang loop vectorize(enable)") while (n--) g(); }',
    ],
)
def test_a_message_is_left_for_clang_to_give(code, no_tools):
    with pytest.raises(HandOver, match="has a message"):
        in_our_process(job_for("-O2", str(write("a.c", code))), no_tools)


@needs_own("llc")
def test_a_library_without_the_functions_leaves_it_all_to_the_tools(toolchain, monkeypatch):
    monkeypatch.setattr(llc_setup, "_functions", llc_setup._functions.__wrapped__)
    monkeypatch.setattr(llc_setup, "_CREATE_MACHINE", "missing")
    bitcode = emit_bitcode(SAMPLE)
    assert compile_part(backend_with(LTO), bitcode, toolchain) == by_llc(bitcode, llc.OBJECT, *LTO.split())
    job = job_for("-O2", "-ffunction-sections", str(SAMPLE))
    assert b".text.scale" in in_our_process(job, toolchain)
