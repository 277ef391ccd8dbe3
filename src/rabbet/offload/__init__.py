"""Host and device code in one module, optimized across kernel launches."""

from rabbet.offload.building import build
from rabbet.offload.merged import MergedModule, merge

__all__ = ["MergedModule", "build", "merge"]
