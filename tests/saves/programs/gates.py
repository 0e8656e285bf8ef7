import os
import time
from pathlib import Path


def gate(number):
    """As the script `gate` does."""
    cache = Path(os.environ["HOME"], ".cache")
    with open(cache / "reached", "a") as record:
        print(number, file=record)
    while not (cache / f"open.{number}").exists():
        time.sleep(0.05)
