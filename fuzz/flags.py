"""Random flags. In each table a row is a probability, and the alternatives of which one is then taken."""

from collections.abc import Sequence
from random import Random

Table = Sequence[tuple[float, Sequence[str]]]

LEVELS = ("-O0", "-O1", "-O2", "-O2", "-O2", "-O3", "-Os")

FOR_GCC: Table = [
    (0.3, ["-ffunction-sections -fdata-sections"]),
    (0.2, ["-fvisibility=hidden"]),
    (0.2, ["-fno-inline"]),
    (0.1, ["-g"]),
]
ALSO_FOR_THE_LINK: Table = [
    (0.25, ["-g", "-g", "-gdwarf-4", "-gline-tables-only"]),
    (0.5, ["-march=x86-64-v2", "-march=x86-64-v3", "-march=haswell", "-mfma"]),
    (0.35, ["-ffp-contract=fast", "-ffp-contract=fast", "-ffp-contract=off", "-ffast-math"]),
]
KEPT_IN_IR: Table = [
    *ALSO_FOR_THE_LINK,
    (0.2, ["-fvisibility=hidden", "-fvisibility=hidden", "-fvisibility-inlines-hidden"]),
    (0.3, ["-fno-semantic-interposition", "-fno-semantic-interposition", "-fsemantic-interposition"]),
    (0.15, ["-fno-inline"]),
    (0.1, ["-fno-plt"]),
    (0.1, ["-fstack-protector-strong", "-fstack-clash-protection", "-fcf-protection"]),
    (0.1, ["-fno-omit-frame-pointer", "-fno-jump-tables", "-fno-builtin", "-fexceptions"]),
]
FOR_CODE_GENERATOR: Table = [
    (0.4, ["-ffunction-sections -fdata-sections", "-ffunction-sections", "-fno-function-sections"]),
    (0.1, ["-fno-unique-section-names", "-fno-addrsig", "-mtls-dialect=gnu2"]),
    (0.05, ["-g -gsplit-dwarf"]),
]
# A program takes one of these, and each of its units one flag of that.
KINDS_OF_LTO = (["-flto"], ["-flto"], ["-flto"], ["-flto=thin"], ["-flto", "-flto=thin"])

CODE_MODELS_OF_C: Table = [(0.12, ["-mcmodel=medium", "-mcmodel=medium", "-mcmodel=large"])]
# With the large model, clang's own program may fail to catch an exception.
CODE_MODELS_OF_CXX: Table = [(0.08, ["-mcmodel=medium"])]
FOR_EVERY_COMMAND: Table = [(0.05, ["-femulated-tls"])]

FOR_ANY_LINKER: Table = [
    (0.35, ["-Wl,--gc-sections"]),
    (0.4, ["-Wl,--export-dynamic"]),
    (0.15, ["-Wl,--version-script=exports.map"]),
    (0.25, ["-Wl,-z,now", "-Wl,-z,norelro", "-Wl,-z,execstack", "-Wl,-z,separate-code", "-Wl,-z,nostart-stop-gc"]),
    (0.1, ["-Wl,--as-needed", "-Wl,--hash-style=sysv", "-Wl,-O2", "-Wl,--strip-all", "-Wl,--build-id=none"]),
    (0.05, ["-Wl,--warn-common", "-Wl,--cref", "-Wl,--no-keep-memory", "-Wl,-Map=link.map"]),
]
FOR_LLD: Table = [(0.35, ["-Wl,--icf=safe", "-Wl,--icf=safe", "-Wl,--icf=all"]), (0.05, ["-Wl,--no-rosegment"])]
FOR_A_LIBRARY: Table = [(0.2, ["-Wl,-Bsymbolic", "-Wl,-Bsymbolic-functions"])]
FOR_A_PROGRAM: Table = [(0.3, ["-no-pie"]), (0.1, ["-rdynamic"])]
FOR_A_PROGRAM_ALONE: Table = [
    (0.3, ["-static", "-static-pie", "-static-libstdc++", "-static-libstdc++ -static-libgcc"])
]


def draw(random: Random, *tables: Table) -> list[str]:
    rows = [choices for table in tables for probability, choices in table if random.random() < probability]
    return [flag for choices in rows for flag in random.choice(choices).split()]
