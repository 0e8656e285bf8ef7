"""peers.py Parsl|Dask COUNT: prints the seconds that so many no-op calls take on four workers."""

import sys
import time


def nothing(number: int) -> int:
    return number


def with_parsl(count: int) -> float:
    import parsl

    executor = parsl.HighThroughputExecutor(
        address="127.0.0.1", max_workers_per_node=4, cores_per_worker=0.1
    )
    with parsl.load(parsl.Config(executors=[executor], initialize_logging=False)):
        app = parsl.python_app(nothing)
        app(0).result()
        started = time.monotonic()
        for future in [app(number) for number in range(count)]:
            future.result()
        return time.monotonic() - started


def with_dask(count: int) -> float:
    from dask.distributed import Client

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with Client(n_workers=4, **options) as client:
        client.submit(nothing, -1).result()
        started = time.monotonic()
        client.gather(client.map(nothing, range(count)))
        return time.monotonic() - started


if __name__ == "__main__":
    print({"Parsl": with_parsl, "Dask": with_dask}[sys.argv[1]](int(sys.argv[2])))
