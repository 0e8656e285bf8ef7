"""loaders.py KIND [START_METHOD]: a program with helper processes, which saves on SIGTERM.

It records when it is ready, and that it has saved if its helpers still served it after the signal.
"""

import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor

warned = False


def warn(*_):
    global warned
    warned = True


def record(line):
    with open("record", "a") as file:
        file.write(line + "\n")


def work(items, who="main"):
    signal.signal(signal.SIGTERM, warn)
    next(items)
    record(f"ready {who}")
    while not warned:
        next(items)
    # More than any loader holds in advance, and time for a forwarded signal to arrive.
    for _ in range(50):
        next(items)
    print("saving", flush=True)
    record(f"saved {who}")


def slowly(item=0):
    time.sleep(0.01)
    return item


def unnamed(_):
    """As in older PyTorch."""
    with open("/proc/self/comm", "w") as name:
        name.write("python")


def loader(method, start=None):
    from torch.utils.data import DataLoader

    options = {"multiprocessing_context": method, "worker_init_fn": start, "collate_fn": slowly}
    return iter(DataLoader(range(10**6), num_workers=2, **options))


def rank(_=None):
    work(iter(slowly, None), "rank")


def main(kind, method="fork"):
    context = multiprocessing.get_context(method)
    if kind in ("loader", "unnamed"):
        work(loader(method, unnamed if kind == "unnamed" else None), os.environ.get("RANK", "main"))
    elif kind == "pool":
        with ProcessPoolExecutor(2, context) as pool:
            # Before the handler is set, so that forked workers have none.
            pool.submit(slowly).result()
            work(iter(lambda: pool.submit(slowly).result(), None))
    elif kind == "rank":
        signal.signal(signal.SIGTERM, warn)
        child = context.Process(target=rank)
        child.start()
        work(iter(slowly, None))
        child.join()
    elif kind == "launcher":
        import torch.multiprocessing

        torch.multiprocessing.start_processes(rank, nprocs=2, start_method=method)
    elif kind == "waiter":
        child = context.Process(target=time.sleep, args=(999,))
        child.start()
        signal.signal(signal.SIGTERM, warn)
        record("ready main")
        child.join()
        record(f"saved {'main' if warned else 'unwarned'}")


if __name__ == "__main__":
    main(*sys.argv[1:])
