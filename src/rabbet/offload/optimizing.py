"""Optimizing across launches, step by step. This runs in a worker."""

from collections.abc import Sequence
from typing import NamedTuple

from rabbet.llvm.module import Module
from rabbet.llvm.values import Linkage
from rabbet.offload import exposing, pruning
from rabbet.offload.binding import Kernel, Reports, assign_launches, find_kernels
from rabbet.offload.closure import Outside
from rabbet.offload.installing import install_versions
from rabbet.offload.kernels import arguments_of, first_parameter, is_openmp, machine_for
from rabbet.offload.launches import Allocations
from rabbet.offload.plan import MOST_VERSIONS, plan_versions
from rabbet.offload.registry import kernels_of
from rabbet.offload.report import Report
from rabbet.offload.studying import Study
from rabbet.offload.templates import make_templates
from rabbet.system.errors import ModuleError

_SIMPLIFY = f"inferattrs,always-inline,globaldce,cgscc(inline,function({exposing.TIDY})),globaldce"


class Settings(NamedTuple):
    outside: Outside
    budget: int
    """How many instructions clones may add."""


def optimize_launches(host: Module, devices: Sequence[Module], settings: Settings) -> Report:
    """Leaves each side ready for LLVM's own pipeline."""
    outside, exports = settings.outside.with_assembly([host, *devices]), pruning.exports_of(devices)
    for module in (host, *devices):
        _allow_optimizing(module)
    if outside.whole_program:
        exposing.internalize(host, outside.may_use)
        pruning.internalize_functions(devices, outside.undefined)
    if has_handles := bool(kernels_of(host)):
        exposing.expose_launches(host)
    for device in devices:
        with machine_for(device) as machine:
            device.run_passes(_SIMPLIFY, machine=machine.handle)
    kernels = find_kernels(host, devices, outside, has_handles)
    reports = assign_launches(host, kernels, outside)
    _plan(host, devices, [kernel for kernel in kernels if kernel.launches], reports, settings)
    install_versions(host, devices, kernels, reports)
    exposing.remove_marks(host)
    pruning.remove_unreached(host, devices, outside)
    for module in (host, *devices):
        if problems := module.problems():
            raise ModuleError(f"internal error ({problems.splitlines()[0]}); please report it with this input")
    return Report(
        list(reports.values()),
        {kernel.name: kernel.why_general for kernel in kernels if kernel.why_general},
        [kernel.name for kernel in kernels if not kernel.why_general and not kernel.launches],
        *(pruning.missing_from(devices, names) for names in exports),
    )


def _allow_optimizing(module: Module) -> None:
    """At -O0, clang marks every function as if its author had forbidden it."""
    # Its own helpers are local, have no attributes, or are only `noinline`.
    exported = (function for function in module.defined_functions() if function.linkage not in Linkage.LOCAL)
    written = [each for each in exported if each.string_attribute("target-cpu")]
    if written and all(each.has_attribute("noinline") or each.has_attribute("alwaysinline") for each in written):
        for function in module.defined_functions():
            if function.has_attribute("optnone"):
                function.remove_attributes(["optnone", "noinline"])


def _plan(
    host: Module, devices: Sequence[Module], kernels: Sequence[Kernel], reports: Reports, settings: Settings
) -> None:
    for device in devices:
        here = [(kernel, function) for kernel in kernels for module, function in kernel.definitions if module is device]
        for (kernel, _), template in zip(here, make_templates(device, [f for _, f in here]), strict=True):
            kernel.templates.append((device, template))
    allocations, budget = Allocations(host, _why_mappings_may_alias(host, settings.outside)), settings.budget
    for kernel in kernels:
        if is_openmp(kernel.name):
            # The template shows better which types its arguments hold.
            pairs = zip(kernel.arguments, arguments_of(*kernel.templates[0]), strict=True)
            kernel.arguments = [argument._replace(holds=seen.holds) for argument, seen in pairs]
        study = Study(kernel.templates, kernel.arguments, first_parameter(kernel.name))
        findings = [study.judge(launch, allocations) for launch in kernel.launches]
        # On a GPU, OpenMP's runtime finds further symbols by a kernel's name, and a clone would lack them.
        has_companions = any(device.variable(f"{kernel.name}_kernel_environment") for device in devices)
        kernel.plan = plan_versions(
            [finding.facts for finding in findings],
            study.size,
            budget,
            needs_general=bool(kernel.why_general),
            most=1 if has_companions else MOST_VERSIONS,
        )
        budget -= kernel.plan.cost
        granted = {number: version.facts for version in kernel.plan.versions for number in version.launches}
        for number, (launch, finding) in enumerate(zip(kernel.launches, findings, strict=True)):
            reports[launch.call].obstacles.extend(finding.obstacles)
            if granted.get(number, frozenset()) != finding.facts:
                reports[launch.call].obstacles.append("no clone of its own: the budget for clones is spent")


def _why_mappings_may_alias(host: Module, outside: Outside) -> str:
    associate = "omp_target_associate_ptr"
    if outside.function_like(host, associate):
        return f"the program calls {associate}, so two mappings may be the same memory"
    return "" if outside.whole_program else f"without --whole-program, other code may call {associate}"
