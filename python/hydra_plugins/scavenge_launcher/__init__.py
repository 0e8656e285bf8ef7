"""Hydra runs this file outside `sys.modules`, where no dataclass can be made and nothing pickled."""

from hydra_plugins.scavenge_launcher._launcher import ScavengeLauncher

__all__ = ["ScavengeLauncher"]
