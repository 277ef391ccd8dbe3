"""Pointing a host's launches at a kernel's versions."""

from collections.abc import Collection, Sequence

from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.module import Module
from rabbet.llvm.values import Global, Linkage
from rabbet.offload.interfaces import Grid, OpenMP, handle_operand
from rabbet.offload.launches import Launch, address_of
from rabbet.offload.plan import Argument
from rabbet.offload.registry import Registered, register_like


def add_handle(host: Module, general: Registered, name: str, kernel: str) -> Global:
    """A runtime only compares handles. It is a variable, because a linker may fold constants and functions."""
    handle = host.add_variable(name, host.zero_byte(), Linkage.INTERNAL)
    for record in general.records:
        register_like(host, record, handle, kernel)
    return handle


def relaunch(
    host: Module, launch: Launch, handle: Global, arguments: Sequence[Argument], dropped: Collection[int]
) -> None:
    call = launch.call
    call.set_operand(handle_operand(call), handle)
    with Builder(host) as builder:
        if launch.map_types and dropped:
            # The lists stay as they are, and the runtime skips a number that is no parameter.
            entries = [launch.parameter_entries[index] for index in dropped]
            bits = [each & ~OpenMP.PARAMETER if at in entries else each for at, each in enumerate(launch.map_types)]
            table = builder.constant(".offload_maptypes", builder.array([builder.integer(each, 64) for each in bits]))
            builder.before(call).store(table, builder.offset(call.operand(OpenMP.ARGUMENTS), OpenMP.MAP_TYPES_AT))
        elif not launch.map_types and arguments:
            kept = [argument for index, argument in enumerate(arguments) if index not in dropped]
            addresses = builder.local(call.function, builder.array_type("ptr", max(len(kept), 1)))
            builder.before(call)
            for position, argument in enumerate(kept):
                builder.store(address_of(builder, call, argument), builder.offset(addresses, 8 * position))
            call.set_operand(Grid.ARGUMENTS, addresses)
