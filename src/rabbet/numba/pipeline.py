"""Numba's passes and its code generator, as tasks. They use llvmlite's LLVM, which alone can prune reference counts."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from llvmlite import binding

from rabbet.numba.requests import Settings
from rabbet.numba.texts import Renumbered


def optimize_unit(texts: bytes, callees: Sequence[Renumbered], linked: Sequence[bytes], settings: Settings) -> bytes:
    """`callees` have the bodies that may be inlined."""
    if settings.uses_svml:
        _use_svml()
    context = binding.create_context()  # Types of one name would otherwise be told apart by a growing number.
    module = joined([binding.parse_assembly(text, context) for text in texts.decode().split("\0")], settings)
    for callee in callees:
        module.link_in(binding.parse_assembly(callee.spelled(), context))
    for bitcode in linked:
        module.link_in(binding.parse_bitcode(bitcode, context))
    optimize(module, settings)
    return str(module).encode()


def compile_unit(text: bytes, settings: Settings) -> bytes:
    code: bytes = _machine_for(settings).emit_object(binding.parse_assembly(text.decode(), binding.create_context()))
    return code


def joined(modules: Sequence[Any], settings: Settings) -> Any:
    """A library's own modules as one, each function simplified."""
    first, *others = modules
    for module in modules:
        module.data_layout = str(_machine_for(settings).target_data)
        for function in _defined_in(module):
            builder = _pass_builder(settings, settings.level, settings.vectorizes_loops, settings.vectorizes_lines)
            passes = builder.getFunctionPassManager()
            passes.add_refprune_pass(settings.pruning)
            passes.run(function, builder)
    for module in others:
        first.link_in(module)
    return first


def optimize(module: Any, settings: Settings) -> None:
    """Once its callees are linked in."""
    builder = _pass_builder(settings, settings.first_level, settings.first_vectorizes, vectorizes_lines=False)
    passes = builder.getModulePassManager()
    if settings.level:
        passes.add_loop_rotate_pass()
        passes.add_instruction_combine_pass()
        passes.add_jump_threading_pass()
    passes.add_refprune_pass(settings.pruning)
    passes.run(module, builder)

    builder = _pass_builder(settings, settings.level, settings.vectorizes_loops, settings.vectorizes_lines)
    passes = builder.getModulePassManager()
    passes.add_refprune_pass(settings.pruning)
    passes.run(module, builder)
    module.verify()


def _machine_for(settings: Settings) -> Any:
    return _machine(tuple(settings.machine.items()))


@cache
def _use_svml() -> None:
    binding.set_option("SVML", "-vector-library=SVML")


@cache
def _machine(keywords: Iterable[tuple[str, object]]) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(**dict(keywords))


def _pass_builder(settings: Settings, level: int, vectorizes_loops: bool, vectorizes_lines: bool) -> Any:
    tuning = binding.create_pipeline_tuning_options()
    tuning.speed_level, tuning.loop_vectorization, tuning.slp_vectorization = level, vectorizes_loops, vectorizes_lines
    return binding.create_pass_builder(_machine_for(settings), tuning)


def _defined_in(module: Any) -> list[Any]:
    return [function for function in module.functions if not function.is_declaration]
