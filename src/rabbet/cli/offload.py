"""`rabbet offload`."""

import argparse
import json
import os
import re
import sys
from collections.abc import Sequence

from rabbet.cli.arguments import Parser, run_action
from rabbet.cli.option_groups import add_link_options, add_source_options, parse_with_inputs
from rabbet.codegen.levels import LEVELS
from rabbet.offload.analysis.plan import DEFAULT_BUDGET
from rabbet.offload.analysis.report import Report
from rabbet.offload.api import SOURCE_FLAGS, run_build
from rabbet.offload.merged_module import MergedModule, run_load, run_merge
from rabbet.system.files import STANDARD_STREAM, Outputs, check_outputs, is_same_file, output_directory, write_file

HELP = """\
usage: rabbet offload build|merge|optimize|split ...

  build       take CUDA, HIP or OpenMP sources through all the steps below, and compile them
  merge       hold a host's IR and its devices' in one module
  optimize    tell each kernel what its launches know, and remove what nothing launches
  split       take a merged module apart

examples:
  rabbet offload build app.cu -o app --offload-arch sm_80 --report
  rabbet offload build app.c -o app --offload-arch x86_64-pc-linux-gnu
  rabbet offload build -c -fgpu-rdc a.cu -o a.o --offload-arch sm_80
  rabbet offload build a.o libb.a -o app
  rabbet offload merge host.bc device.bc -o app.bc
  rabbet offload optimize app.bc -o fast.bc --whole-program
  rabbet offload split fast.bc -o sides

`rabbet offload ACTION --help` describes each.\
"""

BUILDING = """\
Build a CUDA, HIP or OpenMP program, optimizing across kernel launches. The inputs are sources or one merged module,
and objects, libraries and -Wl flags as for `rabbet build`. Objects from -c carry their IR, and are optimized together
at the link. HIP sources alone, for one GPU, give a code object; add -lamdhip64 for a program.\
"""


def run(argv: Sequence[str]) -> None:
    run_action("offload", _ACTIONS, HELP, argv)


def _build(argv: Sequence[str]) -> None:
    parser = Parser("offload build", "INPUT... -o OUT --offload-arch ARCH [OPTION...]", BUILDING)
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="the output; an executable by default")
    parser.add_argument(
        "--offload-arch",
        metavar="ARCH",
        action="append",
        default=[],
        help="like sm_80, like gfx90a, or the host's triple for OpenMP; may be repeated (default: that of the objects)",
    )
    parser.add_argument("-c", dest="compile_only", action="store_true", help="compile one source to an object")
    parser.add_argument("-fgpu-rdc", dest="gpu_rdc", action="store_true", help="let device code use other sources'")
    parser.add_argument("-fno-gpu-rdc", dest="gpu_rdc", action="store_false", help=argparse.SUPPRESS)
    parser.add_argument("-shared", "--shared", action="store_true", help="make a shared library")
    parser.add_argument("--cuda-path", metavar="DIR", help="the CUDA toolkit")
    parser.add_argument("-march", "--march", metavar="CPU", help="compile CPU code for this processor, or `native`")
    _add_optimizer_options(parser)
    parser.add_argument("--report", action="store_true", help="print what was done for each launch")
    parser.add_argument("--save-merged", metavar="FILE", help="also write the specialized IR, as a merged module")
    parser.add_argument("--save-temps", metavar="DIR", help="keep each side's IR, the PTX and the machine code")
    parser.add_argument("--no-cache", action="store_true", help="neither read nor write the cache")
    add_link_options(parser)
    add_source_options(parser)
    remaining = iter(argv)
    argv = [word + next(remaining, "") if word in ("-isystem", "-MF", "-MT", "-MQ") else word for word in remaining]
    for_clang = [argument for argument in argv if SOURCE_FLAGS.fullmatch(argument)]
    options, inputs = parse_with_inputs(parser, [argument for argument in argv if argument not in for_clang])
    wants_report = vars(options).pop("report")
    result = run_build(inputs, **vars(options), source_flags=for_clang, may_fork=True)
    if wants_report:
        _print(result.report, [options.output, options.stats])


def _merge(argv: Sequence[str]) -> None:
    parser = Parser("offload merge", "HOST DEVICE... -o OUT", "Hold a host's IR and its devices' in one module.")
    parser.add_argument("host", metavar="HOST", help="bitcode or IR text, from clang --offload-host-only")
    parser.add_argument("devices", metavar="DEVICE", nargs="+", help="the same from --offload-device-only")
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="text if it ends in .ll, else bitcode")
    options = parser.parse_intermixed_args(argv)
    check_outputs([options.output], [options.host, *options.devices])
    run_merge(options.host, options.devices, may_fork=True).save(options.output)


def _optimize(argv: Sequence[str]) -> None:
    description = "Optimize a merged module across its launches, and print what was done for each."
    parser = Parser("offload optimize", "MERGED -o OUT [OPTION...]", description)
    parser.add_argument("input", metavar="MERGED")
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="text if it ends in .ll, else bitcode")
    _add_optimizer_options(parser)
    parser.add_argument("-q", "--quiet", action="store_true", help="print no report")
    parser.add_jobs()
    options = vars(parser.parse_args(argv))
    source, output, stats, is_quiet = map(options.pop, ("input", "output", "stats", "quiet"))
    check_outputs([output, *([] if stats is None else [stats])], [source])
    merged = run_load(MergedModule, source, may_fork=True).optimize(**options)
    assert merged.report
    merged.save(output)
    if stats is not None:
        write_file(stats, json.dumps(merged.report.as_json(), indent=2).encode() + b"\n")
    if not is_quiet:
        _print(merged.report, [output, stats])


def _split(argv: Sequence[str]) -> None:
    description = "Take a merged module apart: DIR/host.bc, DIR/device-1.bc, ..."
    parser = Parser("offload split", "MERGED -o DIR [-S]", description)
    parser.add_argument("input", metavar="MERGED")
    parser.add_argument("-o", "--output", metavar="DIR", required=True, help="the directory, made if it is missing")
    parser.add_argument("-S", "--emit-text", action="store_true", help="write IR text (.ll), not bitcode")
    options = parser.parse_args(argv)
    host, devices = run_load(MergedModule, options.input, may_fork=True).split(emit_text=options.emit_text)
    suffix, directory = "ll" if options.emit_text else "bc", options.output
    names = ["host", *(f"device-{number}" for number in range(1, len(devices) + 1))]
    paths = [os.path.join(directory, f"{name}.{suffix}") for name in names]
    with output_directory(directory), Outputs() as outputs:
        check_outputs(paths, [options.input])
        for path, content in zip(paths, (host, *devices), strict=True):
            outputs.write(path, content)
        # `DIR/device-*` must never mix two programs.
        earlier = (name for name in os.listdir(directory) if re.fullmatch(rf"device-\d+\.{suffix}", name))
        stale = {os.path.join(directory, name) for name in earlier} - set(paths)
        outputs.supersede(path for path in stale if not is_same_file(path, options.input))


def _add_optimizer_options(parser: Parser) -> None:
    parser.add_argument("-O", dest="opt_level", choices=LEVELS, default="3", help="optimization level (default: -O3)")
    parser.add_argument("--whole-program", action="store_true", help="no other code calls or launches what is here")
    parser.add_argument(
        "--clone-budget",
        metavar="N",
        type=int,
        default=DEFAULT_BUDGET,
        help=f"how many IR instructions clones of kernels may add (default: {DEFAULT_BUDGET})",
    )
    parser.add_argument("--stats", metavar="FILE", help="write the report as JSON")


def _print(report: Report, outputs: Sequence[str | None]) -> None:
    print(report, file=sys.stderr if STANDARD_STREAM in outputs else sys.stdout)


_ACTIONS = {"build": _build, "merge": _merge, "optimize": _optimize, "split": _split}
