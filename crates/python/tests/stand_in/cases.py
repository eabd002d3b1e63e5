"""Tests that need `driver.c` as libcuda. `test_package.py` runs them in a process of their own."""

import ctypes
import gc
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p

import numpy
import pytest

import offramp
from conftest import DOWNLINK

driver = ctypes.CDLL("libcuda.so")
capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


def counter(name):
    return c_int64.in_dll(driver, name)


def queue_read(tensor):
    """Does as PyTorch does: takes a capsule, queues work on its memory and lets go without waiting."""
    capsule = tensor.__dlpack__(stream=0x1234)
    shared = DLTensor.from_address(capsule_pointer(capsule, b"dltensor"))
    assert (shared.data, shared.byte_offset, shared.device[0]) == (tensor.address, 0, 2)
    assert (shared.code, shared.bits, shared.lanes) == (1, 8, 1)
    result = numpy.empty(shared.shape[: shared.ndim], numpy.uint8)
    driver.queue_foreign_read(
        shared.device[1], c_void_p(result.ctypes.data), c_uint64(shared.data), c_size_t(result.size)
    )
    return result


@pytest.fixture(autouse=True)
def all_memory_is_freed():
    yield
    gc.collect()
    counter("capacity").value = 1 << 62
    assert counter("allocated").value == 0


def test_pips_nvrtc_is_found_and_auto_takes_cuda(capture):
    assert [row["available"] for row in offramp.devices() if row["device"].startswith("cuda")] == [True, True]
    assert next(offramp.batches(capture, device="auto")).data.device == "cuda:0"


@pytest.mark.parametrize("options", [{}, {"batch_size": 30_000}, {"filter": "len < 100"}, {"device": "all"}])
def test_tensors_are_those_of_the_cpu(capture, options):
    def tensors(**more):
        batches = offramp.batches(capture, **{"width": 100, "batch_size": 1 << 20, "device": "cuda", **options, **more})
        return [numpy.asarray(t).tobytes() for b in batches for t in [b.data, b.offsets, b.lengths, b.dense]]

    assert tensors() == tensors(device="cpu")


def test_samples_are_those_of_the_cpu():
    blocks = zip(offramp.iq(DOWNLINK, size=5001, device="cuda"), offramp.iq(DOWNLINK, size=5001), strict=True)
    for on_device, on_host in blocks:
        assert on_device.data.device == "cuda:0"
        numpy.testing.assert_array_equal(on_device.data, on_host.data, strict=True)


def test_memory_is_reused_only_after_the_consumers_work(capture):
    options = {"width": 1000, "batch_size": 1 << 20, "threads": 2}
    expected = [numpy.asarray(batch.dense) for batch in offramp.batches(capture, **options)] * 40
    allocations, waits = counter("allocations").value, counter("context_waits").value
    with offramp.batches([capture] * 40, device="cuda:1", **options) as job:
        results = [queue_read(batch.dense) for batch in job]
    driver.finish_foreign_reads(1)
    assert [numpy.array_equal(*pair) for pair in zip(results, expected, strict=True)] == [True] * len(expected)
    assert counter("allocations").value - allocations < 2 * len(expected), "four tensors a batch, mostly reused"
    assert counter("context_waits").value - waits < len(expected) / 3


def test_memory_that_outlives_its_job_is_freed_only_after_the_consumers_work(capture):
    tensor = list(offramp.batches(capture, device="cuda"))[0].data  # noqa: RUF015
    expected, result = numpy.asarray(tensor), queue_read(tensor)
    del tensor
    driver.finish_foreign_reads(0)
    numpy.testing.assert_array_equal(result, expected)


def test_a_full_device_reuses_what_is_dropped_and_else_says_so(capture, packets):
    counter("capacity").value = 40 << 20
    options = {"device": "cuda", "threads": 1, "batch_size": 1 << 20}
    assert sum(map(len, offramp.batches([capture] * 20, **options))) == 20 * len(packets)
    kept = []
    with pytest.raises(offramp.DeviceError, match="OUT_OF_MEMORY"):
        kept.extend(offramp.batches([capture] * 20, **options))
    assert kept.pop(0).payloads()[:100] == [packet.payload for packet in packets[:100]]
    kept.clear()


def test_the_callers_current_device_stays(capture):
    ours, current = c_void_p(), c_void_p()
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(ours), 0)
    driver.cuCtxSetCurrent(ours)
    batch = next(offramp.batches(capture, device="cuda:1"))
    assert (batch.data.__dlpack_device__(), len(numpy.asarray(batch.lengths))) == ((2, 1), len(batch))
    del batch
    driver.cuCtxGetCurrent(ctypes.byref(current))
    assert current.value == ours.value
