"""`rabbet profile`."""

import argparse
from collections.abc import Sequence

from rabbet.cli.arguments import Parser, run_action
from rabbet.cli.tables import changes, table
from rabbet.layout.order.plan import plan_for_all
from rabbet.layout.order.summary import branches_of, summarize
from rabbet.layout.profile.file import Profile
from rabbet.system.demangling import printable
from rabbet.system.files import check_outputs, write_file

HELP = """\
usage: rabbet profile show|merge|import ...

  show      the hottest functions, and what the layout changes
  merge     add profiles up
  import    make a profile of perf's records, or of callgrind's cache misses

`rabbet profile ACTION --help` describes each.\
"""

IMPORTING = """\
examples, for a program that was built with --address-map:
  perf record -e cpu-clock ./app                  plain samples, which any machine can take
  perf record -e cycles:u -j any,u ./app          branch records, which are better
  rabbet profile import perf.data --binary app -o app.profile

RECORDS may also be text, which for branch records needs the field `brstack` too:
  perf script --show-mmap-events --show-task-events -G -F pid,ip > perf.txt

cache misses, for prefetches; these may also be of a tuned program:
  valgrind --tool=callgrind --cache-sim=yes --dump-instr=yes --callgrind-out-file=misses.out ./app
  perf record -e cache-misses:upp -o misses.out ./app          either of the two
  rabbet profile import --misses misses.out --binary app -o misses.profile
  rabbet profile merge app.profile misses.profile -o app.profile\
"""


def run(argv: Sequence[str]) -> None:
    run_action("profile", _ACTIONS, HELP, argv)


def _show(argv: Sequence[str]) -> None:
    parser = Parser("profile show", "FILE [OPTION...]", "Print the hottest functions, and what the layout changes.")
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--top", metavar="N", type=int, default=15, help="how many functions (default: 15)")
    parser.add_argument("--html", metavar="OUT", help="also write a page, with heat maps and control-flow graphs")
    options = parser.parse_args(argv)
    check_outputs([] if options.html is None else [options.html], [options.file])
    profile = Profile.load(options.file)
    if not profile.functions and "misses" in profile.sources and not options.html:
        return print(_misses_of(profile, options.top))
    hot = profile.hottest()
    plan = plan_for_all(hot)
    summary, heat = summarize(profile, plan), sum(counts.heat for counts in hot)
    kinds = " and ".join([*profile.sources, *(["counts for the optimizer"] if profile.ir_counts else [])])
    print(f"{len(hot):,} of {len(profile.functions):,} functions have run, by {kinds}.\n")
    if profile.times:
        print(table(profile.times.rows()), end="\n\n")
    rows: list[Sequence[str]] = [("share", "entered", "hot blocks", "taken branches", "after layout", "function")]
    for counts in hot[: max(options.top, 0)]:
        numbers = f"{counts.runs[counts.blocks[0].id]:,}", f"{len(counts.runs)} of {len(counts.blocks)}"
        name = printable(counts.name)
        rows.append((f"{counts.heat / heat:.1%}", *numbers, *map("{:,}".format, branches_of(counts, plan)), name))
    print(table(rows, text_column=5), end="\n\n")
    print(changes({"taken branches": summary.taken_branches, "pages of code that ran": summary.hot_pages}))
    if profile.misses:
        print(f"\n{_misses_of(profile, options.top)}")
    if options.html:
        from rabbet.layout.html_report import render_page

        write_file(options.html, render_page(options.file, profile, plan, options.top).encode(errors="replace"))
    return None


def _misses_of(profile: Profile, top: int) -> str:
    missed = [(f"{miss.times:,}", printable(miss.function)) for miss in profile.misses[: max(top, 0)]]
    return table([("cache misses", "of an instruction in"), *missed], text_column=1)


def _merge(argv: Sequence[str]) -> None:
    parser = Parser("profile merge", "FILE... -o OUT [--weights W,...]", "Add profiles of one program up.")
    parser.add_argument("files", metavar="FILE", nargs="+")
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="may be one of the inputs")
    parser.add_argument("--weights", metavar="W,...", type=_weights, help="a factor for each (default: 1)")
    options = parser.parse_args(argv)
    check_outputs([options.output], [])
    Profile.merge([Profile.load(file) for file in options.files], options.weights).save(options.output)


def _import(argv: Sequence[str]) -> None:
    parser = Parser(
        "profile import", "RECORDS --binary FILE -o OUT", "Make a profile of perf's or callgrind's records.", IMPORTING
    )
    parser.add_argument("records", metavar="RECORDS")
    parser.add_argument("--binary", metavar="FILE", required=True, help="the program or library that they are of")
    parser.add_argument("--misses", action="store_true", help="they are cache misses: callgrind's, or perf's samples")
    parser.add_argument("-o", "--output", metavar="OUT", required=True)
    options = parser.parse_args(argv)
    check_outputs([options.output], [options.records, options.binary])
    read = Profile.from_misses if options.misses else Profile.from_perf
    read(options.records, options.binary).save(options.output)


def _weights(text: str) -> list[float]:
    try:
        return [float(weight) for weight in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a list of numbers, such as 1,0.5") from None


_ACTIONS = {"show": _show, "merge": _merge, "import": _import}
