"""Puts a load on CUDA's first GPU until it is killed: `python cuda_load.py steady|leak|starved`.

It needs only the driver: libcuda through ctypes, and a kernel in PTX. It prints a line once the GPU works.
"""

import ctypes
import sys
import time
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

MULTIPROCESSOR_COUNT = 16
BLOCKS_PER_SM, THREADS = 4, 256
ROUNDS = 2**19  # some tens of milliseconds for a launch
MODEL_SHARE = 0.3  # of the free memory, held from the start as a job holds its weights
LEAK_FILLS_IN_S = 450
PAGE_BYTES = 2 * 2**20
BURST_S, WAIT_S = 1, 4

# The result is stored, so that the compiler must keep the loop.
PTX = b"""
.version 6.0
.target sm_50
.address_size 64

.visible .entry burn(.param .u64 result, .param .u32 rounds)
{
    .reg .pred %more;
    .reg .u32 %left, %thread;
    .reg .u64 %address;
    .reg .f32 %x, %y;

    ld.param.u32 %left, [rounds];
    mov.u32 %thread, %tid.x;
    cvt.rn.f32.u32 %x, %thread;
    mov.f32 %y, 0f3F800000;
AGAIN:
    fma.rn.f32 %x, %x, 0f3F7FFF00, 0f3F000000;
    fma.rn.f32 %y, %y, 0f3F000000, %x;
    sub.u32 %left, %left, 1;
    setp.ne.u32 %more, %left, 0;
    @%more bra AGAIN;

    ld.param.u64 %address, [result];
    cvta.to.global.u64 %address, %address;
    st.global.f32 [%address], %y;
    ret;
}
"""


class Gpu:
    def __init__(self) -> None:
        self._cuda = ctypes.CDLL("libcuda.so.1")
        device, context, module, self._kernel, sm_count = c_int(), c_void_p(), c_void_p(), c_void_p(), c_int()
        self._call("cuInit", c_uint(0))
        self._call("cuDeviceGet", byref(device), c_int(0))
        self._call("cuDeviceGetAttribute", byref(sm_count), c_int(MULTIPROCESSOR_COUNT), device)
        self._call("cuDevicePrimaryCtxRetain", byref(context), device)
        self._call("cuCtxSetCurrent", context)
        self._call("cuModuleLoadData", byref(module), c_char_p(PTX))
        self._call("cuModuleGetFunction", byref(self._kernel), module, c_char_p(b"burn"))
        self._blocks = sm_count.value * BLOCKS_PER_SM
        self._arguments = (self.allocate(PAGE_BYTES), c_uint(ROUNDS))

    def allocate(self, size_bytes: int) -> c_uint64:
        address = c_uint64()
        self._call("cuMemAlloc_v2", byref(address), c_size_t(size_bytes))
        return address

    def free_bytes(self) -> int:
        free, total = c_size_t(), c_size_t()
        self._call("cuMemGetInfo_v2", byref(free), byref(total))
        return free.value

    def work(self, seconds: float) -> None:
        shape = [c_uint(size) for size in (self._blocks, 1, 1, THREADS, 1, 1)]
        parameters = (c_void_p * 2)(*map(ctypes.addressof, self._arguments))
        shared_bytes, stream, extra = c_uint(0), None, None
        end_s = time.monotonic() + seconds
        while time.monotonic() < end_s:
            self._call("cuLaunchKernel", self._kernel, *shape, shared_bytes, stream, parameters, extra)
            self._call("cuCtxSynchronize")

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._cuda, function)(*arguments):
            name = c_char_p()
            self._cuda.cuGetErrorName(c_int(status), byref(name))
            raise RuntimeError(f"{function} returned {status}: {name.value}")


def main(load: str) -> None:
    gpu = Gpu()
    gpu.allocate(int(gpu.free_bytes() * MODEL_SHARE))
    leak_bytes = gpu.free_bytes() // LEAK_FILLS_IN_S // PAGE_BYTES * PAGE_BYTES
    gpu.work(0.1)
    print("working", flush=True)
    while True:
        gpu.work(BURST_S)
        if load == "leak":
            gpu.allocate(leak_bytes)
        elif load == "starved":
            time.sleep(WAIT_S)


if __name__ == "__main__":
    main(sys.argv[1])
