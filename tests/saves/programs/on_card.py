"""Keeps a number on its GPU alone, beside a fork such as a data loader's."""

import ctypes
import os
import signal
import subprocess
import sys

from gates import gate

cuda, number = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64(1)
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(None, 0) == 0
if len(sys.argv) < 2:
    sys.exit()
assert cuda.cuMemcpyHtoD_v2(0, ctypes.byref(number), 8) == 0
if not (loader := os.fork()):
    signal.pause()
for step in range(1, 5):
    assert cuda.cuMemcpyDtoH_v2(ctypes.byref(number), 0, 8) == 0
    assert cuda.cuMemcpyHtoD_v2(0, ctypes.byref(ctypes.c_uint64(number.value * 10 + step)), 8) == 0
    gate(step)
os.kill(loader, signal.SIGKILL)
assert cuda.cuMemcpyDtoH_v2(ctypes.byref(number), 0, 8) == 0
print(number.value)
# A program that starts after a restore must get the task's present card.
subprocess.run([sys.executable, __file__], check=True)
