"""From the modules of a link to objects that can be linked side by side."""

from collections.abc import Sequence

from rabbet.builder.model import CompiledModule
from rabbet.builder.options import PartOptions
from rabbet.builder.parts import compile_module
from rabbet.codegen.split_debug import write_dwo_files
from rabbet.cutter import promoted_names
from rabbet.inputs.sources import NamedModule
from rabbet.linker.line import Object
from rabbet.llvm.hacks import source_checksums
from rabbet.tasks.flows import Promise
from rabbet.tasks.session import Session
from rabbet.tasks.statistics import Fallback


def compile_modules(
    modules: Sequence[NamedModule], options: PartOptions, session: Session
) -> Promise[list[CompiledModule]]:
    return session.gather(compile_module(module, options, session) for module in modules)


def finish_objects(
    modules: Sequence[CompiledModule], options: PartOptions, session: Session, first_number: int = 0
) -> list[list[Object]]:
    """Each module's objects, with the real values in the place of their stand-ins.

    The modules of one link need distinct numbers, which begin at `first_number`.
    """
    session.pool.dismiss_idle_workers()  # They exit while the linker runs.
    objects = []
    for number, compiled in enumerate(modules, first_number):
        name, bitcode = compiled.module
        if compiled.kept_whole:
            session.statistics.fallbacks.append(Fallback(name, compiled.kept_whole))
        if compiled.kept_lines:
            session.statistics.fallbacks.append(Fallback.of_real_lines(name, compiled.kept_lines))
        codes = [promoted_names.with_module_number(code, number) for code in compiled.parts]
        for code in codes:
            source_checksums.restore_in_object(code, compiled.checksum_pairs)
        if options.backend.dwo_file:
            codes = write_dwo_files(codes, options.backend.dwo_file)
        objects.append([Object(name, code, number, bitcode) for code in codes])
    return objects
