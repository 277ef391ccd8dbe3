"""The options of lld with which a second link is known to repeat the first. Any other leaves LTO to lld.

Among those left out are the ones that name input files (scripts), make another kind of output (`-r`), depend on the
order of definitions (`--allow-multiple-definition`, `--warn-backrefs`), or speak to lld's own compiler (`-mllvm`).
"""

import itertools
import re
from collections.abc import Sequence

_SHORT = r"-([lLuehyO].*|[()EgSstvwxXnNzm]|B(static|dynamic|shareable|symbolic.*|no-symbolic))"
_LONG = """
    (no-)?(as-needed|whole-archive|gc-sections|print-gc-sections|pie|export-dynamic|undefined|undefined-version|relax
    |allow-shlib-undefined|fatal-warnings|demangle|rosegment|eh-frame-hdr|dynamic-linker|color-diagnostics|gdb-index
    |gnu-unique|apply-dynamic-relocs|warn-mismatch|omagic|nmagic|call-graph-profile-sort)
    |(push|pop)-state|(start|end)-(group|lib)|(en|dis)able-new-dtags|shared|static|soname|rpath|rpath-link|sysroot
    |library|library-path|entry|init|fini|hash-style|build-id|strip-(all|debug)|discard-(all|locals|none)|nostdlib
    |version-script|dynamic-list|export-dynamic-symbol|exclude-libs|wrap|defsym|unresolved-symbols|icf|image-base
    |symbol-ordering-file|sort-common|sort-section|compress-debug-sections|pack-dyn-relocs|emit-relocs|Map|threads
    |undefined-glob|error-limit|lto-O[0-3]|lto-partitions|thinlto-(jobs|cache-dir|cache-policy)|plugin
"""
_PLUGIN = r"O[0-3]|mcpu=.*|thinlto|jobs=.*|-(function|data)-sections=.|-debugger-tune=gdb"
# lld reads a word after one dash as a long option first, so these are not `-l`, `-e`, `-u` or `-h` with a value.
_LONG_IN_DISGUISE = r"-(lto-|load-pass|exclude-|emit-|enable-|error-|execute-|unique|use-)"


def can_be_repeated(arguments: Sequence[str]) -> bool:
    return all(_is_known(argument, following) for argument, following in itertools.pairwise([*arguments, ""]))


def _is_known(argument: str, following: str) -> bool:
    if not argument.startswith("-"):
        return not argument.startswith("@")
    if argument == "-m":
        return following == "elf_x86_64"
    if argument.startswith("-z"):
        return (argument[2:] or following) != "muldefs"
    if re.fullmatch(rf"(?xs)--?(({_LONG})(=.*)?|plugin-opt=({_PLUGIN}))", argument):
        return True
    return bool(re.fullmatch(_SHORT, argument, re.DOTALL)) and not re.match(_LONG_IN_DISGUISE, argument)
