"""The strongest frequency in each file of numbers. The same script runs warm or not.

scavenge run --glob 'signals/*.txt' --warm -- python examples/warm/spectrum.py
"""

import numpy as np

import scavenge

for task in scavenge.tasks():
    try:
        signal = np.loadtxt(str(task.input))
    except (OSError, ValueError) as error:
        task.fail(f"cannot read {task.input}: {error}")
        continue
    power = np.abs(np.fft.rfft(signal - signal.mean())) ** 2
    np.save(task.output / "power.npy", power)
    task.result = {"cycles": int(power.argmax())}
