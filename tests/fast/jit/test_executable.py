"""What `rabbet run` gives lld, and when it takes the executable from the cache."""

import io
import os

from elftools.elf.elffile import ELFFile
from support import write

from rabbet import arch
from rabbet.codegen.levels import LEVELS
from rabbet.jit.elf_writer import write_dependent_library, write_object
from rabbet.jit.program.executable import lazy_objects
from rabbet.jit.program.executable_cache import STAND_IN, Executable, ExecutableCache
from rabbet.jit.protocol.settings import JitSettings
from rabbet.jit.protocol.wire import Address
from rabbet.linker.line import LinkLine
from rabbet.tasks.cache.store import Store
from rabbet.tasks.session import Session, SessionOptions

PROGRAM = """
    declare extern_weak void @optional()
    define weak void @first() { call void @optional() ret void }
    define void @second() { call void @first() ret void }
"""


def symbols_of(code):
    table = ELFFile(io.BytesIO(code)).get_section_by_name(".symtab")
    return {
        s.name: (s["st_info"]["bind"], s["st_shndx"] != "SHN_UNDEF" and s["st_value"]) for s in table.iter_symbols()
    }


def test_a_function_is_defined_at_its_stub_unless_it_is_linked_in(read):
    summary = read(PROGRAM, is_unit=False).summary
    first = summary.definitions["first"]
    symbols = symbols_of(lazy_objects(summary, 0, {})[-1])
    assert symbols["first"] == ("STB_WEAK", arch.host_stubs().offset_of(first.stub))
    assert symbols["optional"] == ("STB_WEAK", False)
    assert symbols_of(lazy_objects(summary, 0, {first.part: write_object([], [])})[-1])["first"] == (
        "STB_GLOBAL",
        False,
    )


def test_each_run_puts_its_own_server_into_the_stubs(read):
    (stubs,), address = lazy_objects(read(PROGRAM, is_unit=False).summary, 0, {}), Address.new()
    image = Executable(bytes(stubs), 3, 1).served_at(address)
    assert (address.home_data(1) in image, STAND_IN.password in image) == (True, False)


def test_an_executable_is_reused_until_a_function_is_compiled_or_a_library_changes(toolchain):
    executable, library = Executable(b"image\n", 3, 2), os.path.abspath(write("late/libx.so", "old"))
    with Session(SessionOptions(toolchain, Store("cache"))) as session:
        line = LinkLine.of_flags(["-Learly", "-Llate", "-lx"])
        settings = JitSettings(SessionOptions(toolchain), LEVELS["2"], perf_map=False)
        cache = ExecutableCache(session, line, [], settings)
        for change in (cache.note_growth, lambda: write(library, "new"), lambda: write("early/libx.a", "")):
            cache.keep(executable, [library])
            assert cache.find() == executable
            assert ExecutableCache(session, line, [], settings._replace(level=LEVELS["0"])).find() is None
            assert ExecutableCache(session, line, [], settings._replace(tiers=True)).find() is None
            change()
            assert cache.find() is None


def test_a_list_of_libraries_names_them_by_path():
    image = ELFFile(io.BytesIO(write_dependent_library(["/a/libx.so", "/b/liby.so"])))
    (dynamic,) = image.iter_segments("PT_DYNAMIC")
    assert [tag.needed for tag in dynamic.iter_tags("DT_NEEDED")] == ["/a/libx.so", "/b/liby.so"]
