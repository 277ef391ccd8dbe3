"""The check by which a launch chooses its kernel's fast version. `runtimes/launch_checks.c` is the other side."""

import re

from rabbet.llvm.context import Context
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.values import Linkage, Value
from rabbet.offload.abi.kernels import Argument
from rabbet.offload.abi.runtime_calls import OmpCall
from rabbet.offload.analysis.launches import Launch, address_of
from rabbet.offload.analysis.plan import Check
from rabbet.runtimes import output_of, source_path
from rabbet.toolchain.spawning import Started
from rabbet.toolchain.tools import Toolchain

_FOR_CUDA, _FOR_OPENMP = "__rabbet_are_allocated_apart", "__rabbet_are_mapped_apart"
_IS_WRITTEN, _MAY_GO_BACK, _WORD = 1, 2, 8


def emit_check(builder: Builder, launch: Launch, arguments: list[Argument], check: Check) -> Value:
    """Ahead of the launch. True if no pointer that the kernel writes through shares memory with another."""
    call, word = launch.call, builder.type("i64")
    table = builder.local(call.function, builder.array_type("i64", 2 * len(check.pointers)))
    builder.before(call)

    def value_of(index: int) -> Value:
        argument = arguments[index]
        return builder.load(builder.type(f"i{8 * argument.size}"), address_of(builder, launch.arguments, argument), 1)

    for row, (index, is_written, signs) in enumerate(check.pointers):
        flags = builder.integer(_IS_WRITTEN * is_written + _MAY_GO_BACK * (signs is None), 64)
        for number in signs or ():
            is_negative = builder.is_negative(value_of(number))
            flags = builder.select(is_negative, builder.bitwise_or(flags, flags.with_integer(_MAY_GO_BACK)), flags)
        if launch.map_types:
            subject = builder.integer(launch.parameter_entries[arguments[index].position], 64)
        else:
            subject = builder.load(word, address_of(builder, launch.arguments, arguments[index]), 1)
        builder.store(subject, builder.offset(table, 2 * _WORD * row))
        builder.store(flags, builder.offset(table, 2 * _WORD * row + _WORD))
    listed = table, builder.integer(len(check.pointers))
    if launch.map_types:
        helper = builder.declare(_FOR_OPENMP, "i32", "ptr", "i32", "i64", "ptr")
        answer = builder.call(helper, *listed, call.operand(OmpCall.DEVICE), launch.arguments)
    else:
        answer = builder.call(builder.declare(_FOR_CUDA, "i32", "ptr", "i32"), *listed)
    return builder.equal(answer, builder.integer(1))


def compile_checks(triple: str, toolchain: Toolchain) -> bytes:
    """As IR text without module flags, which would change those of the host that it joins."""
    flags = [f"--target={triple}", "-O2", "-fPIC", "-ffreestanding", "-fno-stack-protector", "-S", "-emit-llvm"]
    with Started([*toolchain.command("clang"), *flags, source_path("launch_checks"), "-o", "-"]) as compiling:
        return re.sub(rb"(?m)^!llvm\.(module\.flags|ident) = .*", b"", output_of(compiling))


def add_checks(host_bitcode: bytes, checks: bytes) -> bytes:
    with Context() as context:
        host, helpers = context.read_bitcode(host_bitcode), context.read_text(checks)
        for helper in helpers.find_all([_FOR_CUDA, _FOR_OPENMP]):
            helper.linkage = Linkage.LINKONCE_ODR  # Only one that is called gets linked.
        helpers.triple, helpers.data_layout = host.triple, host.data_layout
        host.absorb(helpers)
        for helper in host.find_all([_FOR_CUDA, _FOR_OPENMP]):
            helper.make_internal()
        return host.to_bitcode()
