"""Telling a program's samples from those of other processes at the same addresses."""

import os

import pytest
from support import write

import rabbet
from rabbet.layout.profile.perf_records import read_records


def mapping(pid, file, start=0x5000):
    return f"{pid} PERF_RECORD_MMAP2 {pid}/{pid}: [{start:#x}(0x1000) @ 0x1000 fe:00 12 0]: r-xp {file}"


def read(*lines):
    return read_records(write("perf.txt", "\n".join(lines)), "app", "", lambda offset: offset)


def samples(*lines):
    return {address: count for address, count in read(*lines).samples.items() if address}


BOTH = mapping(10, "/bin/app"), mapping(20, "/bin/other")


@pytest.mark.parametrize(
    "form",
    [
        " {pid}  {ip}",
        " {pid}/77  {ip}",
        " {pid}  {ip} (/bin/{name})",
        "my 2 app {pid} [001] 5.000100:  250000 cpu-clock:u:  {ip} f(int)+0x4 (/bin/{name})",
        "{name} 77 5.000100:  250000 cpu-clock:  {ip} [unknown] (/bin/{name})",
        "{name} {pid} cycles:u:  {ip}",
    ],
)
def test_samples_of_another_program_do_not_count(form):
    ours, theirs = form.format(pid=10, ip=5010, name="app"), form.format(pid=20, ip=5020, name="other")
    assert samples(*BOTH, ours, theirs, ours) == {0x1010: 2}


def test_nor_do_its_branches():
    records = read(*BOTH, " 10 5010 0x5008/0x5010/P/-/-/0", " 20 5020 0x5018/0x5020/P/-/-/0")
    assert records.branches == {(0x1008, 0x1010): 1, (0, 0): 1}


def test_each_process_has_the_binary_at_its_own_place():
    assert samples(mapping(10, "/bin/app"), mapping(11, "/bin/app", 0x4800), " 10 5010", " 11 5010") == {
        0x1010: 1,
        0x1810: 1,
    }


def test_forks_and_threads_count_until_an_exec():
    forks = "10 PERF_RECORD_FORK(11:11):(10:10)", "20 PERF_RECORD_FORK(21:21):(20:20)"
    thread, exec_ = "10 PERF_RECORD_FORK(10:12):(10:10)", "11 PERF_RECORD_COMM exec: a:b:11/11"
    found = samples(*BOTH, *forks, thread, " 11 5011", " 21 5021", " 12 5012", exec_, " 11 5013")
    assert found == {0x1011: 1, 0x1012: 1}


def test_a_namesake_in_another_directory_does_not_count():
    lines = mapping(10, os.path.realpath("app")), mapping(20, "/bin/app"), " 10 5010", " 20 5020"
    assert samples(*lines) == {0x1010: 1}


def test_text_without_processes_is_read_and_warned_of_only_if_in_doubt():
    assert samples(BOTH[0], mapping(20, "/bin/other", 0x9000), " 5010", " 9010") == {0x1010: 1}
    with pytest.warns(rabbet.RabbetWarning, match="-F pid,ip"):
        assert samples(BOTH[0], " 5010", BOTH[1], " 5020") == {0x1010: 1}


def test_call_chains_are_refused_with_the_cure():
    with pytest.raises(rabbet.RabbetError, match=" -G "):
        read(BOTH[0], " 10 ", f"\t{0x1010:16x}", f"\t{0x1200:16x}", "")
