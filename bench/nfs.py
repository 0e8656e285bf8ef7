"""Calls that reach the server of the NFS site in tests/nfs."""

import shlex
from collections.abc import Iterator

from lab import ROOT, Lab, lab

TASKS = 300
HOSTS = ("login", "n1")


def _at(here: Lab, host: str, line: str) -> str:
    return here.run(f"{ROOT}/tests/nfs/site on {host} bash -ec {shlex.quote(line)}")


def _calls(here: Lab) -> int:
    return sum(int(_at(here, host, "grep ^rpc /proc/net/rpc/nfs").split()[1]) for host in HOSTS)


def _count_and_stop(here: Lab, enter: str, line: str) -> float:
    before = _calls(here)
    _at(here, "login", f"{enter}; {line}")
    calls = _calls(here) - before
    _at(here, "login", f"{enter}; scavenge stop")
    return calls / TASKS


def _calls_for_each(here: Lab, folder: str, command: str) -> float:
    enter = f"mkdir -p {folder}; cd {folder}; export SCAVENGE_POOL=$PWD/pool"
    run = "scavenge run --name b --shell"
    _at(here, "login", f"{enter}; scavenge submit --name b --input 0 --shell -- {command}")
    _at(here, "n1", f"{enter}; setsid scavenge worker --slots 4 &>/dev/null </dev/null &")
    _at(here, "login", f"{enter}; scavenge wait")
    return _count_and_stop(here, enter, f"{run} --range 1-{TASKS} -- {command}")


def _calls_to_check(here: Lab, folder: str) -> float:
    enter = f"mkdir -p {folder}/data; cd {folder}; export SCAVENGE_POOL=$PWD/pool"
    work = "--glob 'data/*' -- cp {} {out}"
    _at(here, "n1", f"{enter}; seq {TASKS} | (cd data; split -l1 -d -a6)")
    _at(here, "n1", f"{enter}; scavenge run --slots 4 {work}; scavenge stop")
    _at(here, "login", f"{enter}; scavenge resume")
    return _count_and_stop(here, enter, f"scavenge submit {work}")


def calls() -> Iterator[str]:
    """NFS calls for each of 300 tasks, from the coordinator's host and the worker's together"""
    # The site's hosts have a /tmp of their own, and may not see the checkout.
    with lab(under="/var/tmp") as here:
        here.run("cp $(command -v scavenge) . && chmod -R a+rX .")
        here.variables |= {
            "PATH": f"{here.folder}:{here.variables['PATH']}",
            "SITE": f"{here.folder}/site",
            "SCAVENGE_LISTEN": "0.0.0.0:0",
        }
        try:
            here.run(f"{ROOT}/tests/nfs/site up site")
            for mount in ("v3", "v4"):
                silent = _calls_for_each(here, f"/mnt/{mount}/silent", "'true {}'")
                writing = _calls_for_each(here, f"/mnt/{mount}/writing", "'echo {} >{out}/v'")
                yield f"{mount}: {silent:.1f} for a silent task, {writing:.1f} with one file"
                checked = _calls_to_check(here, f"/mnt/{mount}/checked")
                yield f"{mount}: {checked:.1f} to check its input and its result"
        finally:
            here.run(f"{ROOT}/tests/nfs/site down site")
