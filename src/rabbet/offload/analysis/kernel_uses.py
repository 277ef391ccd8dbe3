"""Matching each launch with its kernel, and finding what else may launch that kernel."""

from collections.abc import Sequence

from rabbet.llvm.instructions import Instruction, Op
from rabbet.llvm.metadata import inlined_frames
from rabbet.llvm.module import Module
from rabbet.llvm.values import Function, Linkage, Value
from rabbet.offload.abi.kernels import Argument, arguments_of, kernels_in
from rabbet.offload.abi.registration import Registered, is_used_on_device, kernels_of
from rabbet.offload.abi.runtime_calls import LAUNCHES, OPENMP_LAUNCH, STUB, Grid, handle_operand, readable
from rabbet.offload.analysis.external_uses import ExternalUses
from rabbet.offload.analysis.launches import Launch, read_launches
from rabbet.offload.analysis.plan import Check, Version
from rabbet.offload.analysis.report import LaunchReport

_SETTERS = ("FuncSet", "KernelSet")

Definition = tuple[Module, Function]
Reports = dict[Value, LaunchReport]
"""The report of each launch, by its call."""


class Kernel:
    """All kernels of one name, and what the optimizer's steps have found out about them.

    A kernel may be compiled for several devices, and several files may each have a static one.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.definitions: list[Definition] = []
        self.registered: list[Registered] = []
        self.arguments: list[Argument] = []
        self.launches: list[Launch] = []
        """The launches that may go to a specialized version."""
        self.why_general = ""
        """Why the kernel as it came, its general version, must stay. Empty if it can go."""
        self.obstacle = ""
        """Why it cannot be specialized at all."""
        self.templates: list[Definition] = []
        self.versions: list[Version] = []
        self.checks: dict[int, Check] = {}
        """By the number of the launch."""
        self.fast_versions: list[Version] = []
        """A launch goes to one of these if its check passes, and otherwise to its usual version."""


def find_kernels(host: Module, devices: Sequence[Module], external: ExternalUses, *, has_handles: bool) -> list[Kernel]:
    """`has_handles` says whether the host, as it came, knew any kernel. If not, it launches them by name."""
    kernels: dict[str, Kernel] = {}
    for device in devices:
        for name, function in kernels_in(device).items():
            kernels.setdefault(name, Kernel(name)).definitions.append((device, function))
    for each in kernels_of(host):
        if each.name in kernels:
            kernels[each.name].registered.append(each)
    graph_editor = external.callee_containing(host, "KernelNode")
    for kernel in kernels.values():
        signatures = [arguments_of(*definition) for definition in kernel.definitions]
        kernel.arguments = signatures[0]
        if len({tuple(argument._replace(name="", holds="") for argument in signature) for signature in signatures}) > 1:
            kernel.obstacle = "its parameters differ between device modules"
        elif any(f.has_attribute("optnone") or f.linkage in Linkage.INTERPOSABLE for _, f in kernel.definitions):
            kernel.obstacle = "it is weak, or marked optnone"
        elif graph_editor:
            kernel.obstacle = f"the program calls {graph_editor}, and so may change a recorded launch"
        kernel.why_general = next(filter(None, map(_other_use_of, kernel.registered)), "")
        if not kernel.registered and not (has_handles and external.whole_program):
            kernel.why_general = "the host may launch it by its name"
        if external.keeps_every_kernel:
            kernel.why_general = "the host is not built with it, and --whole-program was not given"
        if is_used_on_device(kernel.definitions[0][1], devices) or kernel.name in external.undefined:
            kernel.why_general = "device code or assembly refers to it"
    return list(kernels.values())


def assign_launches(host: Module, kernels: Sequence[Kernel], external: ExternalUses) -> Reports:
    """Give each kernel its launches that may be specialized. Returns a report for every launch."""
    by_handle: dict[Value, Kernel] = {each.handle: kernel for kernel in kernels for each in kernel.registered}
    signatures = {kernel.name: kernel.arguments for kernel in kernels if not kernel.obstacle}
    setter = next(filter(None, (external.callee_containing(host, fragment) for fragment in _SETTERS)), "")
    reports: Reports = {}
    for launch in read_launches(host, kernels_of(host), signatures):
        call, kernel = launch.call, by_handle.get(launch.handle)
        if kernel is None:
            obstacle = "its kernel is chosen as the program runs, or is defined in no device module"
        elif not (obstacle := kernel.obstacle or launch.obstacle) and kernel.why_general:
            obstacle = _why_attributes_matter(kernel, launch, setter)
        if kernel and obstacle:
            kernel.why_general = kernel.why_general or f"a launch needs it, because {obstacle}"
        elif kernel:
            kernel.launches.append(launch)
        name, location = kernel.name if kernel else None, _location_of(call)
        obstacles = [f"not specialized: {obstacle}"] if obstacle else []
        reports[Value(call)] = LaunchReport(name, call.function.name, location, name, {}, [], [], [], [], obstacles)
    return reports


def _location_of(launch: Instruction) -> str | None:
    """The file and line of its `<<<`, rather than of the inlined stub."""
    return next((f"{file}:{line}" for name, file, line in inlined_frames(launch) if line and STUB not in name), None)


def _why_attributes_matter(kernel: Kernel, launch: Launch, setter: str) -> str:
    """Attributes that are set on a handle, such as a limit of shared memory, would not hold for a clone's."""
    if launch.call.callee_name == OPENMP_LAUNCH:
        return ""
    escapes = any(Instruction(user).callee_name not in LAUNCHES for each in kernel.registered for user in each.users())
    if setter and escapes:
        return f"{setter} may set attributes on the kernel, which a clone would lack"
    if not (grid := Grid.of(launch.call)) or not grid.shared_bytes.is_null:
        return "it asks for shared memory, whose limit other code may have raised for this kernel"
    return ""


def _other_use_of(kernel: Registered) -> str:
    """What else may launch the kernel, beside the launches that we see. Empty if nothing may."""
    stub, handle = kernel.stub, kernel.handle
    if any(symbol and symbol.linkage not in Linkage.LOCAL for symbol in (handle, stub)):
        return "it is exported to code that may launch it"
    users = kernel.users() + ([user for user in stub.users() if user != handle] if stub and stub != handle else [])
    for user in map(Instruction, users):
        is_launch = user.callee_name in LAUNCHES and user.operand(handle_operand(user)) == handle
        if is_launch and list(user.operands()).count(handle) == 1:
            continue
        where = f" in {readable(user.function.name)}" if user.opcode else ""
        if user.opcode in Op.CALLS and user.callee == stub:
            return f"its stub cannot be inlined{where}"
        return f"its handle escapes{where}" + (f", to {readable(user.callee_name)}" if user.callee_name else "")
    return ""
