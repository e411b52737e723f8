"""Runs a flow through the real cuda-bindings, whose library is a shim with the mock driver behind it.

So each argument is converted as it would be for a card, and arrives with the type that cuda.h gives it.
"""

import ctypes
import subprocess
import sys
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint, c_void_p
from pathlib import Path

import numpy as np

import dia
import mock_card
from dia_runtime.kernels.cuda import driver

SHIM = """
void *(*lookup)(const char *);
int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long flags, int *found) {
    *function = lookup(name);
    return *function ? 0 : 500;
}
"""
# A pointer in the first place is for the result.
HANDLE, NUMBER = POINTER(c_void_p), POINTER(c_int)
SIGNATURES = {
    "cuInit": [c_uint],
    "cuDeviceGet": [NUMBER, c_int],
    "cuDeviceGetAttribute": [NUMBER, c_int, c_int],
    "cuDevicePrimaryCtxRetain": [HANDLE, c_int],
    "cuCtxPushCurrent": [c_void_p],
    "cuCtxPopCurrent": [HANDLE],
    "cuModuleLoadData": [HANDLE, c_char_p],
    "cuModuleGetFunction": [HANDLE, c_void_p, c_char_p],
    "cuModuleUnload": [c_void_p],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_size_t, POINTER(POINTER(c_int64)), c_size_t],
    "cuStreamSynchronize": [c_size_t],
    "cuMemAlloc": [HANDLE, c_size_t],
    "cuMemFree": [c_size_t],
    "cuMemcpyHtoD": [c_size_t, c_void_p, c_size_t],
    "cuMemcpyDtoH": [c_void_p, c_size_t, c_size_t],
}
mock = mock_card.Driver()


def forwarded(name, types):
    def call(*arguments):
        place, arguments = (arguments[0], [*arguments[1:]]) if types[0] in (HANDLE, NUMBER) else (None, [*arguments])
        if name == "cuModuleLoadData":
            arguments[0] += b"\0"
        if name == "cuLaunchKernel":
            parameters = mock_card.parameters(mock.modules[arguments[0]][1])
            kinds = [c_void_p if "ptr" in parameter else c_int64 for parameter in parameters]
            arguments[-2] = [arguments[-2][k][0] for k in range(len(kinds))], kinds
        status, *results = getattr(mock, name)(*arguments)
        if place and not status:
            place[0] = results[0]
        return status

    return ctypes.CFUNCTYPE(c_int, *types)(call)


functions = {name.encode(): forwarded(name, types) for name, types in SIGNATURES.items()}
lookup = ctypes.CFUNCTYPE(c_void_p, c_char_p)(lambda name: ctypes.cast(functions.get(name), c_void_p).value)
path = Path(sys.argv[1]) / "libcuda.so.1"
build = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", path, "-x", "c", "-"]
subprocess.run(build, input=SHIM, text=True, check=True)
c_void_p.in_dll(ctypes.CDLL(path), "lookup").value = ctypes.cast(lookup, c_void_p).value
driver.ptx_of = lambda kernel: kernel.text

f, points = dia.expr("((μ, x) => mean(sin(x + y) for y in μ))^2").using(device="cuda"), np.linspace(0, 1, 200)[:, None]
expected = points
for _ in range(2):
    expected = np.sin(expected + expected.T).mean(1, keepdims=True)
np.testing.assert_allclose(f.push(points).points, expected, rtol=1e-13)
assert mock.launches and not mock.allocations and not mock.contexts

mock.memory = 100
with np.testing.assert_raises_regex(dia.InputError, "the card is out of memory"):
    f.push(points)
mock.cards = 0
with np.testing.assert_raises_regex(dia.InputError, "the driver finds none"):
    driver.Card(0)
mock.cards = 1
with np.testing.assert_raises_regex(dia.InputError, "cuDeviceGet gives CUDA_ERROR_INVALID_DEVICE"):
    driver.Card(1)
