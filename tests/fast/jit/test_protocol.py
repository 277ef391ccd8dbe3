"""What passes between the JIT's processes."""

import mmap
import pickle
import struct

import pytest

import rabbet
from rabbet import RabbetError, RabbetWarning, arch
from rabbet.jit.protocol import requests
from rabbet.jit.protocol.wire import REQUEST, Address, Chunk, value_of
from rabbet.tasks.task import Outcome


def test_a_request_arrives_with_its_type_and_fields():
    arrived = pickle.loads(pickle.dumps(requests.Bind({1: {"f": 2}}, expected={1: ["g"]})))
    assert (type(arrived), arrived.addresses, arrived.expected) == (requests.Bind, {1: {"f": 2}}, {1: ["g"]})
    assert vars(requests.GetCounts()) == {}


def test_a_reply_gives_its_warnings_and_then_its_error():
    with pytest.warns(RabbetWarning, match="careful"), pytest.raises(RabbetError, match="broken"):
        value_of(Outcome(None, RabbetError("broken"), ["careful"]))


def test_a_chunk_is_laid_out_as_the_runtime_reads_it():
    chunk = Chunk(7, range(4096, 12288), b"code", range(8192, 12288), 4100, b"debug", [(96, 4160)])
    message = chunk.message(b"c" * 16)
    assert message[176:192] == b"c" * 16
    assert struct.unpack_from("<15Q", message, 192) == (
        len(message),
        7,
        mmap.PAGESIZE,
        4096,
        8192,
        8192,
        4096,
        4100,
        0,
        1,
        5,
        4,
        0,
        96,
        4160,
    )
    assert message[312:] == b"debugcode"


def test_an_error_is_a_chunk_without_pages_and_with_one_c_string():
    chunk = Chunk.of_error("no\0way")
    assert (len(chunk.pages), chunk.content) == (0, b"no way\0")


def test_a_home_holds_the_request_between_the_socket_and_the_countersign():
    address = Address.new()
    data = address.home_data(5)
    assert (data[2:24], REQUEST.unpack(data[24:64]), data[64:]) == (
        address.name,
        (address.password, 5, 0, 0, 0),
        address.countersign,
    )


def test_a_jit_refuses_another_host_before_all_else(monkeypatch):
    monkeypatch.setattr(arch, "HOST_PROCESSOR", "riscv64")
    with pytest.raises(RabbetError, match="this machine is riscv64, and the JIT works only on AArch64 and x86-64"):
        rabbet.JIT(libraries=["absent"])
