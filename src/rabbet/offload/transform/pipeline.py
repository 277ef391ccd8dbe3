"""Optimizing across launches, step by step. This runs in a worker."""

from collections.abc import Sequence

from rabbet.codegen.backend import run_pipeline
from rabbet.codegen.levels import Level
from rabbet.llvm.context import Context
from rabbet.llvm.module import Module
from rabbet.llvm.values import Linkage
from rabbet.offload.abi.kernels import arguments_of, first_parameter, is_openmp, machine_for
from rabbet.offload.abi.registration import kernels_of
from rabbet.offload.analysis.allocations import Allocations
from rabbet.offload.analysis.external_uses import ExternalUses
from rabbet.offload.analysis.kernel_uses import Kernel, Reports, assign_launches, find_kernels
from rabbet.offload.analysis.launch_facts import KernelSummary
from rabbet.offload.analysis.plan import MOST_VERSIONS, plan_fast_versions, plan_versions
from rabbet.offload.analysis.report import Report
from rabbet.offload.transform.dead_symbols import exports_of, internalize_functions, missing_from, remove_unreached
from rabbet.offload.transform.host_simplification import TIDY, expose_launches, internalize, remove_marks
from rabbet.offload.transform.templates import make_templates
from rabbet.offload.transform.versions import install_versions
from rabbet.system.errors import ModuleError

_SIMPLIFY = f"inferattrs,always-inline,globaldce,cgscc(inline,function({TIDY})),globaldce"


def optimize_launches(host: Module, devices: Sequence[Module], given: ExternalUses, budget: int) -> Report:
    """Specialize the kernels, and leave each side ready for LLVM's own pipeline.

    `budget` is the number of instructions that clones may add.
    """
    external, exports = given.with_assembly([host, *devices]), exports_of(devices)
    for module in (host, *devices):
        _allow_optimizing(module)
    if external.whole_program:
        internalize(host, external.may_use)
        internalize_functions(devices, external.undefined)
    if has_handles := bool(kernels_of(host)):
        expose_launches(host)
    for device in devices:
        with machine_for(device) as machine:
            device.run_passes(_SIMPLIFY, machine=machine.handle)
    kernels = find_kernels(host, devices, external, has_handles=has_handles)
    reports = assign_launches(host, kernels, external)
    launched = [kernel for kernel in kernels if kernel.launches]
    _add_templates(devices, launched)
    _plan(launched, Allocations(host, given), reports, budget)
    install_versions(host, devices, kernels, reports)
    remove_marks(host)
    remove_unreached(host, devices, external)
    for module in (host, *devices):
        if problems := module.problems():
            raise ModuleError(f"internal error ({problems.splitlines()[0]}); please report it with this input")
    return Report(
        list(reports.values()),
        {kernel.name: kernel.why_general for kernel in kernels if kernel.why_general},
        [kernel.name for kernel in kernels if not kernel.why_general and not kernel.launches],
        *(missing_from(devices, names) for names in exports),
    )


def optimize_side(bitcode: bytes, level: Level) -> bytes:
    """Run LLVM's pipeline on one side, under its own target."""
    with Context() as context:
        module = context.read_bitcode(bitcode)
        with machine_for(module, level.code_generation) as machine:
            module.data_layout = module.data_layout or machine.data_layout
            run_pipeline(module, machine, level)
        return module.to_bitcode()


def _allow_optimizing(module: Module) -> None:
    """Remove the `optnone` that clang puts on every function at -O0. One that the author wrote stays."""
    # Clang's own helpers are local, have no attributes, or are only `noinline`.
    exported = (function for function in module.defined_functions() if function.linkage not in Linkage.LOCAL)
    written = [each for each in exported if each.string_attribute("target-cpu")]
    if written and all(each.has_attribute("noinline") or each.has_attribute("alwaysinline") for each in written):
        for function in module.defined_functions():
            if function.has_attribute("optnone"):
                function.remove_attributes(["optnone", "noinline"])


def _add_templates(devices: Sequence[Module], kernels: Sequence[Kernel]) -> None:
    for device in devices:
        here = [(kernel, function) for kernel in kernels for module, function in kernel.definitions if module is device]
        for (kernel, _), template in zip(here, make_templates(device, [f for _, f in here]), strict=True):
            kernel.templates.append((device, template))


def _plan(kernels: list[Kernel], heap: Allocations, reports: Reports, budget: int) -> None:
    """Choose each kernel's versions, and add to the reports what stood in the way of more."""
    sizes = {}
    for kernel in kernels:
        if is_openmp(kernel.name):
            # The template shows better which types its arguments hold.
            pairs = zip(kernel.arguments, arguments_of(*kernel.templates[0]), strict=True)
            kernel.arguments = [argument._replace(holds=seen.holds or argument.holds) for argument, seen in pairs]
        summary = KernelSummary(kernel.templates, kernel.arguments, first_parameter(kernel.name))
        findings = [summary.facts_at(launch, heap) for launch in kernel.launches]
        kernel.checks = {number: finding.check for number, finding in enumerate(findings) if finding.check}
        facts, most, sizes[kernel] = [finding.facts for finding in findings], _most_versions(kernel), summary.size
        plan = plan_versions(facts, summary.size, budget, needs_general=bool(kernel.why_general), most=most)
        kernel.versions, budget = plan.versions, budget - plan.cost
        granted = {number: version.facts for version in plan.versions for number in version.launches}
        for number, (launch, finding) in enumerate(zip(kernel.launches, findings, strict=True)):
            reports[launch.call].obstacles.extend(finding.obstacles)
            if granted.get(number, frozenset()) != finding.facts:
                reports[launch.call].obstacles.append("no clone of its own: the budget for clones is spent")
    # What is proved comes first.
    for kernel in kernels:
        granted = {number: version.facts for version in kernel.versions for number in version.launches}
        wanted = {number: granted.get(number, frozenset()) | check.facts for number, check in kernel.checks.items()}
        room = _most_versions(kernel) - len(kernel.versions) - bool(kernel.why_general)
        plan = plan_fast_versions(wanted, sizes[kernel], budget, room)
        kernel.fast_versions, budget = plan.versions, budget - plan.cost


def _most_versions(kernel: Kernel) -> int:
    """On a GPU, OpenMP's runtime finds further symbols by a kernel's name, and a clone would lack them."""
    has_companions = any(device.variable(f"{kernel.name}_kernel_environment") for device, _ in kernel.definitions)
    return 1 if has_companions else MOST_VERSIONS
