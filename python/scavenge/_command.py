"""Running the `scavenge` program, through which all else here goes."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sysconfig
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from ._errors import ScavengeError


def submit(
    command: Sequence[object], inputs: Iterable[object] | None = None, **options: object
) -> str:
    """Add tasks, as `scavenge submit` does, and return the batch's name once they are on disk.

    An input is a value, or a mapping for a table's row. Options are the command line's, as in
    `name="evaluate", stage=path, gpus=0.5, warm=True, env={"A": "b"}`.
    """
    if isinstance(command, (str, bytes)) or isinstance(inputs, (str, bytes, Mapping)):
        raise TypeError("give the command as a list of words, and the inputs as a list")
    source, text = ([], b"") if inputs is None else source_of(list(inputs))
    words = [_word(word) for word in command]
    return call(["submit", *source, *flags(options), "--", *words], text).decode().strip()


def source_of(inputs: list[Any]) -> tuple[list[str], bytes]:
    """The flag that reads these inputs from standard input, and what to send there."""
    if all(isinstance(row, Mapping) for row in inputs) and inputs:
        rows = ({name: _word(cell) for name, cell in row.items()} for row in inputs)
        return ["--table=-"], "\n".join(map(json.dumps, rows)).encode()
    values = [os.fsencode(_word(value)) for value in inputs]
    if any(not value or b"\0" in value for value in values):
        raise ValueError("an input cannot be empty, or hold a NUL")
    return ["--list=-"], b"".join(value + b"\0" for value in values)


def flags(options: Mapping[str, object]) -> list[str]:
    """`{"max_failures": 0, "warm": True}` as `["--max-failures=0", "--warm"]`."""
    words = []
    for name, given in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(given, Mapping):
            given = [f"{key}={_word(value)}" for key, value in given.items()]
        for value in given if isinstance(given, (list, tuple)) else [given]:
            if value is True:
                words.append(flag)
            elif value is not None and value is not False:
                words.append(f"{flag}={_word(value)}")
    return words


def _word(value: object) -> str:
    if isinstance(value, timedelta):
        return f"{round(value.total_seconds() * 1000)}ms"
    return os.fsdecode(value) if isinstance(value, (bytes, os.PathLike)) else str(value)


def call(
    arguments: Sequence[str],
    text: bytes = b"",
    variables: Mapping[str, str] | None = None,
    folder: str | None = None,
) -> bytes:
    """Its standard output. A failure is raised, in the program's own words."""
    # pip puts the program beside the interpreter, which need not be on PATH.
    places = [sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]
    program = shutil.which("scavenge", path=os.pathsep.join(places))
    if program is None:
        raise ScavengeError("cannot find the program scavenge; install it, or put it on PATH")
    # In a session of its own, it is not cut short by a Ctrl-C that is meant for the caller.
    ended = subprocess.run(
        [program, *arguments],
        input=text,
        capture_output=True,
        env=variables,
        cwd=folder,
        start_new_session=True,
        check=False,
    )
    if ended.returncode != 0:
        said = ended.stderr.decode(errors="replace").strip()
        cause = said.partition("error: ")[2] or said or f"exit {ended.returncode}"
        raise ScavengeError(_in_keywords(cause) if cause.endswith("try '--help'.") else cause)
    return ended.stdout


def _in_keywords(complaint: str) -> str:
    """The command line's complaint about an option, for someone who gave it as a keyword."""
    cause = re.split(r"\s*(?:Usage:|For more information)", complaint)[0]
    flag = r"--([a-z][a-z0-9-]*)(?:\[?[ =]<[^>]*>\]?)?"
    cause = re.sub(flag, lambda found: found[1].replace("-", "_"), cause)
    return re.sub(r"\n\s*tip:", "\nhint:", cause).replace("argument", "keyword")
