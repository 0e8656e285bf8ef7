"""Leads the imports of a package that is installed as editable into the snapshot that holds this.

Any Python 3 that a task starts runs this file, so it uses nothing new and imports little.
"""

import os
import sys
from importlib import machinery

_HERE = os.path.dirname(os.path.abspath(__file__))
_ROOT = os.path.realpath(os.path.dirname(_HERE))


def _frozen(path: str, project: str) -> str:
    """The snapshot's copy of a file or folder of the project, if it has one."""
    real = os.path.realpath(path)
    copy = _ROOT + real
    is_own = (real + os.sep).startswith(project + os.sep)
    return copy if is_own and os.path.exists(copy) and os.path.realpath(copy) == copy else path


class _Finder:
    """Stands before a finder that an installer has added, which knows the project's own paths."""

    def __init__(self, finder: object, project: str) -> None:
        self._find, self._project = finder.find_spec, project  # type: ignore[attr-defined]

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "machinery.ModuleSpec | None":
        spec: machinery.ModuleSpec | None = self._find(name, path, target)
        if spec is None or not spec.has_location or not spec.origin:
            return spec
        from importlib.util import spec_from_file_location

        copy = _frozen(spec.origin, self._project)
        return spec if copy == spec.origin else spec_from_file_location(name, copy)


def _redirect() -> None:
    with open(os.path.join(_HERE, "project"), "rb") as file:
        project = os.fsdecode(file.read())
    others = (entry for entry in sys.path if os.path.abspath(entry) != _HERE)
    sys.path[:] = [_frozen(entry, project) if entry else entry for entry in others]
    usual = (machinery.BuiltinImporter, machinery.FrozenImporter, machinery.PathFinder)
    for at, finder in reversed(list(enumerate(sys.meta_path))):
        if finder not in usual and hasattr(finder, "find_spec"):
            sys.meta_path.insert(at, _Finder(finder, project))


def _run_the_one_that_this_hides() -> None:
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


_redirect()
_run_the_one_that_this_hides()
