"""`rabbet.numba`. Each script runs with and without it. `make test-numba` runs Numba's own tests."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

from support import write

FEATURES = Path(__file__).with_name("features.py")
HEAD = "import numba, numpy as np\n"


def python(*arguments, **settings):
    return subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, env=os.environ | settings, timeout=300
    )


def output_of(script, *arguments, ours=True):
    script = script if isinstance(script, Path) else write("script.py", HEAD + textwrap.dedent(script))
    done = python(*(["-m", "rabbet.numba"] if ours else []), script, *arguments)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def objects_in_cache():
    entries = (path for path in Path(os.environ["RABBET_CACHE_DIR"]).rglob("*") if path.is_file())
    return {path for path in entries if b"\x7fELF" in path.read_bytes()[:64]}


def test_numbas_features_give_what_they_do_without_us():
    script = write("features.py", FEATURES.read_text())
    cold, warm = output_of(script), output_of(script)
    assert len(objects_in_cache()) > 20
    # What `cache=True` has stored with us serves plain Numba.
    assert cold.replace("hits 0", "hits 1") == warm == output_of(script, ours=False)


def test_the_cache_goes_by_content_alone():
    script = """
        import sys
        for _ in range(int(sys.argv[1])):
            numba.njit(lambda: 0)()  # Numba numbers its functions.
        def make(factor):
            inner = numba.njit(lambda values: (values * factor).sum())
            return numba.njit(lambda values: inner(values) + 1)
        print(*(make(int(factor))(np.arange(4)) for factor in sys.argv[2:]))
    """
    assert output_of(script, "1", "2") == "13\n"
    before = objects_in_cache()
    assert output_of(script, "3", "2", "2") == "13 13\n"
    assert objects_in_cache() == before
    assert output_of(script, "1", "3") == "19\n"


def test_what_python_never_calls_gets_no_machine_code():
    script = "".join(f"add{n} = numba.njit(lambda n: n + {n})\n" for n in range(3))
    assert output_of(script + "print(numba.njit(lambda: add0(add1(add2(1))))())") == "4\n"
    assert len(objects_in_cache()) <= 3  # The function, its wrapper, and Numba's runtime.


def test_a_first_call_needs_neither_numbas_lock_nor_a_whole_interpreter():
    script = """
        import os, sys, threading, warnings
        from numba.core.compiler_lock import global_compiler_lock
        warnings.simplefilter("ignore")  # Of forking with threads.
        in_child, at_exit = (numba.njit("i8(i8)")(lambda n: n + step) for step in (1, 2))
        is_held, has_forked = threading.Event(), threading.Event()
        threading.Thread(target=global_compiler_lock(lambda: (is_held.set(), has_forked.wait()))).start()
        is_held.wait()
        if not os.fork():
            os._exit(in_child(1))
        has_forked.set()
        print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
        class Late:
            def __del__(self, call=at_exit, write=os.write):
                write(1, b"%d" % call(1))
        sys.late = Late()
    """
    assert output_of(script) == output_of(script, ours=False)


def test_the_script_stays_the_main_module_to_the_end():
    script = """
        import atexit, os, pickle
        class Thing: pass
        atexit.register(lambda: print(len(pickle.dumps(Thing()))))
        print(os.path.isabs(__file__), __package__, __spec__, type(__builtins__))
    """
    assert output_of(script) == output_of(script, ours=False)


def test_numba_goes_on_alone_when_the_server_dies():
    script = """
        import psutil, warnings
        early = numba.njit("f8(f8[:])")(lambda values: values.sum())
        for process in psutil.process_iter(["cmdline", "cwd"]):
            is_server = "rabbet.numba.server" in " ".join(process.info["cmdline"] or ())
            if is_server and process.info["cwd"] == psutil.Process().cwd():
                process.kill()
        with warnings.catch_warnings(record=True) as caught:
            print(early(np.ones(3)), numba.njit(lambda: early(np.ones(2)))(), end=" ")
        print([str(each.message)[-35:] for each in caught])
    """
    assert output_of(script) == "3.0 2.0 ['mba compiles on its own from now on']\n"


def test_another_version_is_left_alone():
    script = """import numba, rabbet.numba
numba.__version__ = "0.99.0"
print(rabbet.numba.enable(), numba.njit(lambda: 1)())"""
    done = python("-c", script)
    assert (done.stdout, objects_in_cache()) == ("False 1\n", set())
    assert "works with Numba 0.68, and this is 0.99.0" in done.stderr


def test_the_command_runs_a_script_as_python_does():
    write("place/sibling.py", "")
    script = """import os, sys, sibling
os.environ["NUMBA_NUM_THREADS"] = "1"
import numba
print(__name__, sys.argv, numba.config.NUMBA_NUM_THREADS)
sys.exit(3)"""
    ours, theirs = (python(*way, write("place/main.py", script), "-x") for way in (["-m", "rabbet.numba"], []))
    assert (
        (ours.returncode, ours.stdout)
        == (theirs.returncode, theirs.stdout)
        == (3, "__main__ ['place/main.py', '-x'] 1\n")
    )
    assert "no file 'absent.py'" in python("-m", "rabbet.numba", "absent.py").stderr
