"""Binding each launch to its kernel, and finding what else may launch that."""

from collections.abc import Sequence

from rabbet.llvm.instructions import Instruction
from rabbet.llvm.metadata import inlined_frames
from rabbet.llvm.module import Module
from rabbet.llvm.values import Function, Linkage, Value
from rabbet.offload import pruning
from rabbet.offload.closure import Outside
from rabbet.offload.interfaces import LAUNCHES, OPENMP_LAUNCH, STUB, Grid
from rabbet.offload.kernels import arguments_of, kernels_in
from rabbet.offload.launches import Launch, other_use_of, read_launches
from rabbet.offload.plan import Argument, Plan
from rabbet.offload.registry import Registered, kernels_of
from rabbet.offload.report import LaunchReport

_SETTERS = ("FuncSet", "KernelSet")

Definition = tuple[Module, Function]
Reports = dict[Value, LaunchReport]
"""By the launch's call."""


class Kernel:
    """All of one name: it may be compiled for several devices, and several files may each have a static one."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.definitions: list[Definition] = []
        self.registered: list[Registered] = []
        self.arguments: list[Argument] = []
        self.launches: list[Launch] = []
        """Those that a version can serve."""
        self.why_general = ""
        self.obstacle = ""
        """Why it can have no other version."""
        self.templates: list[Definition] = []
        self.plan = Plan([], 0)


def find_kernels(host: Module, devices: Sequence[Module], outside: Outside, has_handles: bool) -> list[Kernel]:
    """`has_handles` is of the host as it came: one that had none uses the driver's interface."""
    kernels: dict[str, Kernel] = {}
    for device in devices:
        for name, function in kernels_in(device).items():
            kernels.setdefault(name, Kernel(name)).definitions.append((device, function))
    for each in kernels_of(host):
        kernels.get(each.name, Kernel(each.name)).registered.append(each)
    editor = outside.function_like(host, "KernelNode")
    for kernel in kernels.values():
        signatures = [arguments_of(*definition) for definition in kernel.definitions]
        kernel.arguments = signatures[0]
        if len({tuple(argument._replace(name="", holds="") for argument in signature) for signature in signatures}) > 1:
            kernel.obstacle = "its parameters differ between device modules"
        elif any(f.has_attribute("optnone") or f.linkage in Linkage.INTERPOSABLE for _, f in kernel.definitions):
            kernel.obstacle = "it is weak, or marked optnone"
        elif editor:
            kernel.obstacle = f"the program calls {editor}, and so may change a recorded launch"
        kernel.why_general = next(filter(None, map(other_use_of, kernel.registered)), "")
        if not kernel.registered and not (has_handles and outside.whole_program):
            kernel.why_general = "the host may launch it by its name"
        if outside.keeps_every_kernel:
            kernel.why_general = "the host is not built with it, and --whole-program was not given"
        if pruning.is_used_on_device(kernel.definitions[0][1], devices) or kernel.name in outside.undefined:
            kernel.why_general = "device code or assembly refers to it"
    return list(kernels.values())


def assign_launches(host: Module, kernels: Sequence[Kernel], outside: Outside) -> Reports:
    """Give each kernel the launches that a version can serve. Returns a report for every launch."""
    by_handle: dict[Value, Kernel] = {each.handle: kernel for kernel in kernels for each in kernel.registered}
    signatures = {kernel.name: kernel.arguments for kernel in kernels if not kernel.obstacle}
    setter = next(filter(None, (outside.function_like(host, fragment) for fragment in _SETTERS)), "")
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
    """Of its `<<<`, and not within the stub."""
    return next((f"{file}:{line}" for name, file, line in inlined_frames(launch) if line and STUB not in name), None)


def _why_attributes_matter(kernel: Kernel, launch: Launch, setter: str) -> str:
    """What is set on a handle, such as a higher limit of shared memory, would not hold for a clone's."""
    if launch.call.callee_name == OPENMP_LAUNCH:
        return ""
    escapes = any(Instruction(user).callee_name not in LAUNCHES for each in kernel.registered for user in each.users())
    if setter and escapes:
        return f"{setter} may set attributes on the kernel, which a clone would lack"
    if not launch.call.operand(Grid.SHARED_BYTES).is_null:
        return "it asks for shared memory, whose limit other code may have raised for this kernel"
    return ""
