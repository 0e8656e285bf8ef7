"""`AutoExecutor` drops the `slurm_*` parameters of any executor but Slurm's, and has no hook for
that. What is wrapped here does as before for every executor but ours."""

from __future__ import annotations

import functools
from typing import Any

from submitit.auto import auto
from submitit.core.core import Executor

from ._executor import ScavengeExecutor


def pass_on_slurms_parameters() -> None:
    make, update = auto.flexible_init, auto.AutoExecutor._internal_update_parameters

    @functools.wraps(make)
    def flexible_init(cls: type[Executor], folder: Any, **given: Any) -> Executor:
        stands_in = cls.name() == "slurm" and ScavengeExecutor.affinity() > 0
        if cls is ScavengeExecutor or stands_in:
            return ScavengeExecutor(folder, **_ours(given))
        return make(cls, folder, **given)

    @functools.wraps(update)
    def update_parameters(self: auto.AutoExecutor, **given: Any) -> None:
        update(self, **given)
        if isinstance(self._executor, ScavengeExecutor):
            prefixed = {self._deprecated_args.get(name, name): it for name, it in given.items()}
            self._executor.update_parameters(**_ours(prefixed))

    auto.flexible_init = flexible_init
    auto.AutoExecutor._internal_update_parameters = update_parameters  # type: ignore[method-assign]


def _ours(given: dict[str, Any]) -> dict[str, Any]:
    return {
        name.removeprefix(prefix): value
        for prefix in ("slurm_", "scavenge_")
        for name, value in given.items()
        if name.startswith(prefix) and value is not None
    }
