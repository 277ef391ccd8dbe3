"""Host and device code in one module, optimized across kernel launches.

`program.py` lists the steps of a build, and `transform/pipeline.py` those of the optimizer. A *side* is one module: the
host's or a device's. In a list of sides, the host comes first.
"""

from rabbet.offload.api import build
from rabbet.offload.merged_module import MergedModule, merge

__all__ = ["MergedModule", "build", "merge"]
