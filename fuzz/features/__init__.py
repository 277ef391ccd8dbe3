"""A feature adds a few definitions to a program's units, and statements that print what each unit sees of them.

What it prints may depend on the linker's rules and on the flags, but never on what the optimizer chooses to inline.
"""

from collections.abc import Callable

from fuzz.draft import Draft
from fuzz.features import addresses, assembly, code, cxx, linkage, sections

Feature = Callable[[Draft], None]

FOR_BOTH: list[Feature] = [
    linkage.static_namesakes,
    linkage.weak_definitions,
    linkage.weak_references,
    linkage.visibility,
    linkage.wrapped_function,
    linkage.own_helper,
    addresses.function_aliases,
    addresses.variable_aliases,
    addresses.identical_functions,
    addresses.function_table,
    addresses.indirect_function,
    sections.registry,
    sections.constructors,
    sections.thread_locals,
    sections.large_variables,
    assembly.module_assembly,
    assembly.inline_assembly,
    code.floating_point,
    code.interpreter,
    code.call_tree,
]
FOR_C: list[Feature] = [*FOR_BOTH, linkage.common_variables, linkage.inline_definition]
FOR_CXX: list[Feature] = [
    cxx.inline_statics,
    cxx.class_template,
    cxx.virtual_functions,
    cxx.exceptions,
    cxx.global_objects,
]

# With one of these, LTO's inputs are joined, or left to lld. Many of its cases have none, and so are compiled apart.
AGAINST_INPUTS_APART: list[Feature] = [
    linkage.wrapped_function,
    linkage.common_variables,
    addresses.variable_aliases,
    addresses.indirect_function,
    assembly.module_assembly,
    assembly.inline_assembly,
]

# A flag shows its effect only on certain code. Left to chance, the two would seldom meet.
PROVOKED_BY: dict[str, list[Feature]] = {
    "-Wl,--icf=safe": [addresses.identical_functions],
    "-Wl,--gc-sections": [sections.registry, sections.dead_code],
    "-fuse-ld=bfd": [assembly.module_assembly],
    "-ffp-contract=fast": [code.floating_point],
    "-ffast-math": [code.floating_point],
    "-fno-semantic-interposition": [addresses.function_table],
    "-fsemantic-interposition": [linkage.weak_definitions],
    "-fno-pic": [linkage.wrapped_function],
    "-femulated-tls": [sections.thread_locals],
    "-mtls-dialect=gnu2": [sections.thread_locals],
    "-mcmodel=medium": [sections.large_variables],
}
