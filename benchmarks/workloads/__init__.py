"""The operators that users need, each as a plain algorithm at its real size and at a small awkward one.

case = WORKLOADS["rms_norm"].full()
kernel = halo.build(case.outputs, typical=case.typical)
kernel.check(**case.arguments())
"""

from . import attention, convolutions, images, indexed, layouts, norms, pointwise, products, scans  # noqa: F401
from .catalogue import WORKLOADS, Case, Workload

__all__ = ["WORKLOADS", "Case", "Workload"]
