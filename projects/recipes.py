"""The projects, and how each is built and tested. The recipes are for the versions in Debian 12."""

from dataclasses import dataclass
from typing import NamedTuple

from projects import readers
from projects.readers import Reader

# As `dpkg-buildflags` has them.
HARDENING = "-fstack-protector-strong -D_FORTIFY_SOURCE=2"
LINKER_FLAGS = "-Wl,-z,relro"


class Suite(NamedTuple):
    """A command that runs tests. With no reader, it is one test, which passes if it exits with 0."""

    command: str
    reader: Reader | None = None


@dataclass(frozen=True, kw_only=True)
class Project:
    """Its steps are shell scripts, which run at the top of its sources.

    They get `CC`, `CFLAGS` and the like, `JOBS`, and `LTO`, which is `yes` or `no`.
    """

    name: str
    package: str
    """The Debian source package."""
    needs: tuple[str, ...] = ()
    """Debian packages, besides `build-essential`."""
    flags: str = "-O2 -g"
    lto_flags: str = "-flto"
    configure: str = ""
    build: str = "make"
    suites: tuple[Suite, ...]


# The language, the built-in types, and the modules that are written in C. None of these uses the network.
_CPYTHON_TESTS = """
    abc array ast audioop augassign base64 bigaddrspace binascii binop bisect bool builtin bytes bz2 call class cmath
    code codeccallbacks codecencodings_cn codecencodings_iso2022 codecencodings_jp codecencodings_kr codecs collections
    compare compile complex contains context copy coroutines cprofile csv ctypes dataclasses decimal deque descr dict
    dictviews dis enum enumerate except_star exception_group exceptions fileio float format fractions frame fstring
    funcattrs functools gc generators genexps grammar hash heapq index int iter itertools json list long marshal math
    memoryio memoryview mmap operator ordered_dict patma peepholer pickle pow pyexpat random range re richcmp scope set
    setcomps slice sort sqlite3 strtod struct super symtable syntax sys_setprofile sys_settrace thread threading_local
    tuple types typing ucn unicode unpack weakset with xml_etree_c yield_from zlib
"""

CPYTHON = Project(
    name="cpython",
    package="python3.11",
    needs=("libbz2-dev", "libffi-dev", "libsqlite3-dev", "zlib1g-dev"),
    # Debug info would add half to the longest build.
    flags="-O2",
    # `configure` adds its own.
    lto_flags="",
    # Without the run path, the system's libpython would be the one under test.
    configure='./configure --with-lto=$LTO --enable-shared ac_cv_prog_cc_g=no LDFLAGS="$LDFLAGS -Wl,-rpath,$PWD"',
    suites=(
        Suite(
            "rm -f results.xml; trap 'cat results.xml' EXIT; ./python -m test -j$JOBS --junit-xml results.xml "
            + " ".join(f"test_{name}" for name in _CPYTHON_TESTS.split()),
            readers.junit,
        ),
    ),
)

EXPAT = Project(
    name="expat",
    package="expat",
    needs=("autoconf", "automake", "libtool"),
    lto_flags="-flto=thin",
    configure="cd expat; ./buildconf.sh; ./configure --without-docbook",
    build="make -C expat; make -C expat/tests runtests runtestspp",
    suites=(
        Suite("expat/run.sh expat/tests/runtests -v", readers.automake),
        Suite("expat/run.sh expat/tests/runtestspp -v", readers.automake),
    ),
)

JANSSON = Project(
    name="jansson",
    package="jansson",
    needs=("cmake",),
    configure="cmake -B out -DJANSSON_BUILD_DOCS=OFF -DJANSSON_EXAMPLES=OFF",
    build="make -C out",
    suites=(Suite("ctest --test-dir out", readers.ctest),),
)

_LZ4_TESTS = "basic contentSize dict frame-concatenation multiple multiple-legacy skippable sparse testmode"

LZ4 = Project(
    name="lz4",
    package="lz4",
    needs=("python3",),
    build="make -C tests lz4 datagen fuzzer frametest decompress-partial",
    suites=(
        # `-o` keeps each of them from building the program again.
        *(Suite(f"make -C tests -o lz4 test-lz4-{name}") for name in _LZ4_TESTS.split()),
        Suite("tests/decompress-partial"),
        Suite("tests/fuzzer -s1 -i100"),
        Suite("tests/frametest -s1 -i100"),
    ),
)

PCRE2 = Project(
    name="pcre2",
    package="pcre2",
    # pcre2grep flushes its output only after it has forked, so that test depends on which process runs first.
    configure="./configure --enable-jit --disable-static --disable-pcre2grep-callout-fork",
    suites=(
        Suite("./RunTest", readers.pcre2),
        Suite("./RunGrepTest"),
        Suite("./pcre2_jit_test"),
        Suite("./pcre2posix_test"),
    ),
)

JSONCPP = Project(
    name="jsoncpp",
    package="libjsoncpp",
    needs=("meson", "ninja-build"),
    configure="meson setup out --buildtype=plain",
    build="ninja -C out -j$JOBS",
    suites=(
        Suite("out/jsoncpp_test", readers.jsoncpp),
        # Its standard error would land in the middle of its results.
        Suite("python3 test/runjsontests.py out/jsontestrunner test/data 2> errors.log", readers.jsoncpp),
    ),
)

NINJA = Project(
    name="ninja",
    package="ninja-build",
    needs=("cmake", "ninja-build"),
    lto_flags="-flto=thin",
    # The build type that Debian uses. `Release` would turn LTO on in both modes.
    configure="cmake -G Ninja -B out -DCMAKE_BUILD_TYPE=None",
    build="ninja -C out -j$JOBS ninja_test",
    suites=(Suite("cd out; ./ninja_test", readers.ninja),),
)

PUGIXML = Project(
    name="pugixml",
    package="pugixml",
    build='make BUILD=out CXXFLAGS="$CXXFLAGS -std=c++11" LDFLAGS="$LDFLAGS"',
    suites=(Suite("out/test", readers.pugixml),),
)

TINYXML2 = Project(
    name="tinyxml2",
    package="tinyxml2",
    needs=("cmake",),
    configure="cmake -B out -DBUILD_SHARED_LIBS=ON",
    build="make -C out",
    suites=(Suite("mkdir -p resources/out; out/xmltest", readers.tinyxml2),),
)

# The quickest come first, so that a fault shows early.
PROJECTS = (TINYXML2, JANSSON, EXPAT, LZ4, PCRE2, JSONCPP, NINJA, PUGIXML, CPYTHON)
