"""Hearing a task's warning, a signal or a file, in its process and in those that it forks."""

import mmap
import os
import signal
import time

#: Shared with forked children.
_flag = mmap.mmap(-1, 1)


def has_come() -> bool:
    return _flag[0] == 1 or os.path.exists(os.environ.get("SCAVENGE_WARNING", ""))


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


def shield_worker(_worker: int = 0) -> None:
    """A `worker_init_fn` that lets a DataLoader's workers outlive Slurm's SIGTERM.

    Simply ignoring the signal would hang the parent, which ends them with it when it exits.
    """
    import multiprocessing
    import threading

    parent = multiprocessing.parent_process()
    if parent is None:
        return

    def obey_only_the_parent() -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != parent.pid:
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    threading.Thread(target=obey_only_the_parent, daemon=True).start()
