"""Smooths a random field with NumPy, in a pool of processes."""

import multiprocessing
import sys

import numpy as np
from gates import gate


def smooth(field):
    return np.fft.irfft2(np.fft.rfft2(field) * 0.99, field.shape)


random = np.random.default_rng(7)
fields = [random.normal(size=(200, 200)) for _ in range(4)]
with multiprocessing.Pool(2) as pool, open(f"{sys.argv[1]}/sums", "w") as sums:
    for step in range(1, 5):
        for _ in range(20):
            fields = pool.map(smooth, [it + random.normal(size=it.shape) for it in fields])
        print(step, sum(it.sum() for it in fields), file=sums, flush=True)
        gate(step)
np.save(f"{sys.argv[1]}/fields.npy", fields)
