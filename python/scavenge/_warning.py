"""Hearing the signal that warns a task, in its process and in those that it forks."""

import mmap
import os
import signal
import time

#: Shared with forked children.
_flag = mmap.mmap(-1, 1)


def has_come() -> bool:
    return _flag[0] == 1


def listen(number: int) -> None:
    listener = os.getpid()

    def hear(*_: object) -> None:
        if os.getpid() == listener:
            _flag[0] = 1
            return
        # multiprocessing ends its children with SIGTERM too. A warning reaches the parent as well,
        # and a child outlives only that one.
        signal.signal(number, signal.SIG_DFL)
        end = time.monotonic() + 0.2
        while not has_come() and time.monotonic() < end:
            time.sleep(0.005)
        if not has_come():
            os.kill(os.getpid(), number)

    signal.signal(number, hear)
