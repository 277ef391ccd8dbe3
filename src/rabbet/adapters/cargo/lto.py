"""What rustc's LTO would do with the modules of all crates, in parts."""

import os
import re

from rabbet.adapters.cargo.rlibs import Crates
from rabbet.adapters.cargo.rustc_line import RustcLine
from rabbet.builder.lto.compiling import compile_apart
from rabbet.builder.options import PartOptions
from rabbet.codegen.rustc import RustcBackend
from rabbet.cutter.plan.sizes import PartSizes
from rabbet.linker.lto.choosing import linker_symbols
from rabbet.linker.lto.crates import resolve_crates
from rabbet.linker.lto.inputs import LtoInputs
from rabbet.linker.options import Product
from rabbet.system.errors import HandOver
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.toolchain.spawning import Started

# Rust's parts import so much that small ones would cost a cold build a fifth more.
_SIZES = PartSizes(in_a_link=192 << 10, largest_tree=384 << 10, shares_parts=False)
_PROBE = b"#![no_std] #[no_mangle] pub fn probe() {}"


def backend_for(line: RustcLine, rustc: str, scratch: str) -> RustcBackend:
    """Only rustc knows what `target-cpu=native` and a list of features come to, so it compiles an empty function."""
    command = [rustc, "-", "--crate-type=lib", "--emit=llvm-ir=-", "--out-dir", scratch, *line.target_options]
    with Started(command) as compiling:
        status, text, _ = compiling.finish(_PROBE)
    attributes = dict(re.findall(r'"([\w-]+)"="([^"]*)"', os.fsdecode(text)))
    if status or "target-cpu" not in attributes:
        raise HandOver("rustc does not say which processor it compiles for")
    is_pie = line.is_pic and line.kinds == {"bin"}
    return RustcBackend(
        line.level, attributes["target-cpu"], attributes.get("target-features", ""), line.is_pic, is_pie
    )


def compile_crates(crates: Crates, line: RustcLine, backend: RustcBackend, session: Session) -> Flow[list[bytearray]]:
    own, libraries, exports, redefined = crates
    # rustc's order, which is that of the constructors and of the members of a named section.
    modules = [*own, *sorted(libraries)]
    names, contents = [module.name for module in modules], [module.bitcode for module in modules]
    tables = yield from session.gather(linker_symbols(*module, session) for module in modules)
    makes_library = line.kinds != {"bin"}
    inputs = LtoInputs(
        names,
        contents,
        resolve_crates(names, tables, exports, redefined, makes_library=makes_library),
        tables,
        backend,
        makes_library,
        collects_sections=True,
        are_crates=True,
        has_known_order=line.has_known_order,
        optimized=[at >= len(own) for at in range(len(modules))],
        drops_debug_info=line.drops_debug_info,
    )
    options = PartOptions(backend, Product.EXECUTABLE, optimize=True, sizes=_SIZES)
    codes = yield from compile_apart(inputs, options, giants=None, session=session)
    if codes is None:
        raise HandOver(session.statistics.joined_because)
    return codes
