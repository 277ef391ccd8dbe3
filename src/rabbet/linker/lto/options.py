"""lld's options, and what each means for a link whose bitcode we compile. One that is not here leaves LTO to lld.

In these tables, a name that ends in `=` takes a value, which may also be the next argument.
"""

import enum
import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rabbet import arch
from rabbet.system.errors import HandOver


class Effect(enum.Enum):
    """What one of lld's options means for the two links of our LTO."""

    BOTH_LINKS = enum.auto()
    """The second link repeats what it does in the first, or only one of them heeds it."""
    REPORTS_RESOLUTION = enum.auto()
    """Only a link of the original files can tell this."""
    REPORTS_OUTPUT = enum.auto()
    COMPILER = enum.auto()
    """It is for lld's compiler: `backend.py` carries it through, or hands the link over."""
    NOT_REPEATABLE = enum.auto()


_NAMES = {
    Effect.BOTH_LINKS: """
        ( ) d dn dy e= E EL f= F= g G= h= l= L= m= n N O= q R= s S u= w x X z= Qy
        Bdynamic Bno-symbolic Bshareable Bstatic Bsymbolic Bsymbolic-functions Bsymbolic-non-weak
        Bsymbolic-non-weak-functions Tbss= Tdata= Ttext= add-needed allow-multiple-definition allow-shlib-undefined
        apply-dynamic-relocs as-needed auxiliary= bp-compression-sort= branch-to-branch build-id call-graph-profile-sort
        call_shared check-sections color-diagnostics compress-debug-sections= compress-sections= copy-dt-needed-entries
        ctors-in-init-array debug-names defsym= demangle dependent-libraries disable-new-dtags
        discard-all discard-locals discard-none dynamic-linker= dynamic-list= eh-frame-hdr emit-relocs enable-new-dtags
        end-group end-lib entry= error-limit= error-unresolved-symbols exclude-libs= execute-only export-dynamic
        export-dynamic-symbol= export-dynamic-symbol-list= fat-lto-objects fatal-warnings filter= fini= fortran-common
        fix-cortex-a53-843419
        gc-sections gdb-index gnu-unique hash-style= icf= ignore-data-address-equality ignore-function-address-equality
        image-base= init= keep-memory library= library-path= mmap-output-file nmagic noinhibit-exec non_shared nostdlib
        omagic orphan-handling= pack-dyn-relocs= package-metadata= pic-executable pie plugin= pop-state push-state
        randomize-section-padding= relax rosegment rpath= rpath-link= section-start= shared shuffle-sections= soname=
        sort-common sort-section= split-stack-adjust-size= start-group start-lib static stats strip-all strip-debug
        symbol-ordering-file= sysroot= threads= undefined= undefined-glob= undefined-version unresolved-symbols=
        version-script= vs-diagnostics warn-execstack warn-ifunc-textrel warn-mismatch warn-once
        warn-shared-textrel warn-symbol-ordering warn-unresolved-symbols warnings whole-archive wrap= xosegment
        """,
    Effect.REPORTS_RESOLUTION: """
        t y= print-archive-stats= trace trace-symbol= verbose warn-backrefs warn-backrefs-exclude= warn-common
        why-extract=
        """,
    Effect.REPORTS_OUTPUT: """
        M v V Map= cref dependency-file= print-gc-sections print-icf-sections print-map print-memory-usage
        print-symbol-order= time-trace time-trace-granularity= why-live=
        """,
    Effect.COMPILER: """
        disable-verify lto-CGO0 lto-CGO1 lto-CGO2 lto-CGO3 lto-O0 lto-O1 lto-O2 lto-O3 lto-partitions= mllvm=
        plugin-opt= thinlto-cache-dir= thinlto-cache-policy= thinlto-jobs=
        """,
    # Also after one dash, lld takes these for themselves, and not for `-e`, `-f`, `-h`, `-l` or `-u` with a value.
    Effect.NOT_REPEATABLE: """
        enable-non-contiguous-regions error-handling-script= fix-cortex-a8 force-group-allocation
        format= help load-pass-plugin= lto= unique use-android-relr-tags
        """,
}
_TABLE = {name.rstrip("="): (effect, name[-1] == "=") for effect, names in _NAMES.items() for name in names.split()}


class Option(NamedTuple):
    """One option or input file of lld's, and the arguments that spell it."""

    name: str
    """Without dashes. Empty for an input file."""
    value: str
    effect: Effect
    words: tuple[str, ...]


class LldOptions:
    """lld's command line, parsed."""

    def __init__(self, options: Iterable[Option]) -> None:
        self.all = list(options)

    def spelled(self, *effects: Effect) -> list[str]:
        """The inputs and the options for both links, and those with these effects."""
        wanted = (Effect.BOTH_LINKS, Effect.COMPILER, *effects)
        return [word for option in self.all if option.effect in wanted for word in option.words]

    def values(self, *names: str) -> list[str]:
        return [option.value for option in self.all if option.name in names]

    def is_on(self, name: str, *synonyms: str) -> bool:
        """The last of it and its `no-` form counts."""
        choices = [option.name for option in self.all if option.name in (name, *synonyms, f"no-{name}")]
        return bool(choices) and choices[-1] != f"no-{name}"

    def likely_inputs(self) -> list[str]:
        """The paths that it names, and those where `-l` may find an archive."""
        names = [name[1:] if name[:1] == ":" else f"lib{name}.a" for name in self.values("l", "library")]
        found = (os.path.join(directory, name) for directory in self.values("L", "library-path") for name in names)
        return list(dict.fromkeys([*self.values(""), *found]))

    @property
    def makes_library(self) -> bool:
        return self.is_on("shared", "Bshareable")


def read_options(arguments: Sequence[str]) -> LldOptions:
    options, remaining = [], iter(arguments)
    for argument in remaining:
        if not argument.startswith("-"):
            options.append(Option("", argument, Effect.BOTH_LINKS, (argument,)))
            continue
        name, value = _name_and_value(argument)
        effect, takes_value = _TABLE.get(name.removeprefix("no-"), (Effect.NOT_REPEATABLE, False))
        if effect is Effect.NOT_REPEATABLE:
            raise HandOver(f"lld's option {argument} is not known to work in a second link")
        following = [next(remaining, "")] if value is None and takes_value and name in _TABLE else []
        options.append(Option(name, value or "".join(following), effect, (argument, *following)))
    found = LldOptions(options)
    if foreign := set(found.values("m")).difference(*(each.lld_emulations for each in arch.supported())):
        raise HandOver(f"the link is for {min(foreign)}, and Rabbet does LTO only for {arch.titles()}")
    return found


def _name_and_value(argument: str) -> tuple[str, str | None]:
    """As in lld, a word after one dash is a long option if there is one, and otherwise a letter and its value."""
    name, equals, value = re.sub("^--?", "", argument).partition("=")
    is_long = argument.startswith("--") or name.startswith(("no-", "lto-")) or (len(name) > 1 and name in _TABLE)
    if is_long or not _TABLE.get(name[:1], (None, False))[1]:
        return name, value if equals else None
    return argument[1], argument[2:] or None
