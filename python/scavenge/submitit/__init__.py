"""A plugin for submitit: `AutoExecutor(folder, cluster="scavenge")`, or `SCAVENGE_SUBMITIT=1`."""

from . import _auto
from ._environment import ScavengeJobEnvironment
from ._executor import ScavengeExecutor
from ._job import ScavengeJob

__all__ = ["ScavengeExecutor", "ScavengeJob", "ScavengeJobEnvironment"]

_auto.pass_on_slurms_parameters()
