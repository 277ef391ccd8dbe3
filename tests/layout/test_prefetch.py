"""From callgrind's misses to a program with prefetches."""

import re
import subprocess
from pathlib import Path

import pytest
from support import behaviour, cli, error_of, llvm, needs, write

import rabbet

pytestmark = needs("valgrind")

# The indices lie between two pages that cannot be read.
SOURCE = """
    #include <stdio.h>
    #include <sys/mman.h>
    #define LOOP __attribute__((noinline)) inline long
    enum { SIZE = 1 << 17, KEYS = 1 << 15 };
    long data[SIZE];
    volatile int sink;
    LOOP gather(const int *keys, int n) { for (int i = 0; i < n; i++) if (data[keys[i]]) sink++; return sink; }
    LOOP backwards(const int *keys, int n) { while (n--) if (!data[keys[n]]++) sink++; return data[7]; }
    LOOP probe(const int *keys, int n) {
      long sum = 0;
      for (int i = 0; i < n; i++) {
        long slot = keys[i] * 31 % SIZE;
        while (data[slot] & 1) slot = (slot + 1) % SIZE;
        sum += data[slot];
      }
      return sum;
    }
    LOOP stream(int n) { long sum = 0; for (int i = 0; i < n; i++) sum += data[i]; return sum; }
    int main(int count, char **) {
      int *keys = (int *)((char *)mmap(0, KEYS * 4 + 8192, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + 4096);
      mprotect(keys, KEYS * 4, PROT_READ | PROT_WRITE);
      for (int i = 0; i < KEYS; i++) keys[i] = i * 7919u % SIZE;
      printf("%ld ", backwards(keys, KEYS * count));
      printf("%ld %ld %ld", gather(keys, KEYS * count), probe(keys, KEYS * count), stream(SIZE * count));
    }
"""


def simulate(program):
    flags = ("--cache-sim=yes", "--dump-instr=yes", "--LL=65536,4,64", "--callgrind-out-file=simulated")
    subprocess.run(["valgrind", "--tool=callgrind", *flags, f"./{program}"], check=True, capture_output=True)


def with_prefetches(program):
    functions = re.findall(r"(?s)<_Z\d+([a-z]+)\w*>:(.*?)\n\n", llvm("llvm-objdump", "-d", program).decode())
    return {name for name, code in functions if "prefetch" in code}


def test_a_tuned_program_gets_prefetches_which_survive_an_edit():
    rabbet.tune(write("app.cpp", SOURCE), "tuned", train="{}", save_profile="p", measure=0)
    simulate("tuned")
    assert cli("profile", "import", "--misses", "simulated", "--binary", "tuned", "-o", "m").stderr == b""
    assert cli("profile", "merge", "m", "p", "-o", "p").stderr == b""
    assert re.search(rb"cache misses.*\n.* gather\(", cli("profile", "show", "p").stdout, re.DOTALL)
    rabbet.build("app.cpp", "app", profile="p")
    assert (with_prefetches("app"), behaviour("app")) == ({"gather", "backwards", "probe"}, behaviour("tuned"))
    with pytest.warns(rabbet.RabbetWarning, match="stale for 1 of"):
        edited = write("app.cpp", SOURCE.replace("{ for (int i", '{ if (n == 5) puts(""); for (int i', 1))
        rabbet.build(edited, "app", profile="p")
    assert "gather" in with_prefetches("app")


def test_misses_alone_serve_too_and_mistakes_are_named():
    rabbet.build(write("app.cpp", SOURCE), "mapped", address_map=True, debug=True, linker_flags=["--strip-debug"])
    simulate("mapped")
    profile = rabbet.Profile.from_misses("simulated", "mapped")
    rabbet.build("app.cpp", "app", profile=profile, debug=True)
    assert (with_prefetches("app"), behaviour("app")) == ({"gather", "backwards", "probe"}, behaviour("mapped"))
    llvm("llvm-dwarfdump", "--verify", "app")

    profile.misses = [miss for miss in profile.misses if miss.function != "main"]
    twice = rabbet.Profile.merge([profile, profile], [1, 2])
    assert sum(miss.times for miss in twice.misses) == 3 * sum(miss.times for miss in profile.misses)
    assert len(twice.misses) <= len(profile.misses)
    with pytest.raises(rabbet.RabbetError, match="misses of profile 2 are of another program"):
        rabbet.Profile.merge(
            [rabbet.Profile.load(Path(__file__).with_name("samples") / "version-1-counts.profile"), twice]
        )

    profile.misses = [miss for miss in profile.misses if "stream" in miss.function]
    with pytest.warns(rabbet.RabbetWarning, match=r"none of its \d+ instructions .* 'stream\(int\)'"):
        rabbet.build("app.cpp", "app", profile=profile)
    importing = ("profile", "import", "simulated", "-o", "p", "--binary")
    assert "add --misses" in error_of(cli(*importing, "mapped"))
    assert "it is empty" in error_of(cli("profile", "import", write("empty", ""), *importing[3:], "mapped", "--misses"))
    assert "none of its records" in error_of(cli(*importing, "app", "--misses"))
    rabbet.build("app.cpp", "mapped", address_map=True, opt_level=1)
    assert "another build" in error_of(cli(*importing, "mapped", "--misses"))
    assert not Path("p").exists()


def test_calls_of_code_that_misses_get_prefetches():
    callees = "".join(
        f"__attribute__((noinline, aligned(4096))) void f{n}() {{ sink += {n + 1}; }}\n" for n in range(30)
    )
    caller = f"__attribute__((noinline)) void all(const int *) {{ {''.join(f'f{n}();' for n in range(30))} }}"
    source = (
        f"volatile int sink; {callees} {caller} int main() {{ for (int n = 0; n < 999; n++) all(0); return !sink; }}"
    )
    rabbet.build(write("app.cpp", source), "mapped", address_map=True)
    simulate("mapped")
    rabbet.build("app.cpp", "app", profile=rabbet.Profile.from_misses("simulated", "mapped"))
    assert (with_prefetches("app"), behaviour("app")) == ({"all"}, behaviour("mapped"))
