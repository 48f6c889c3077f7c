"""A test double of torch_npu, whose NPU is the CPU."""

import os
import types

import torch

torch.Tensor.npu = torch.Tensor.clone


class Event:
    def __init__(self, enable_timing):
        pass

    def record(self):
        # Launches between two events repeat the first, and are not run.
        os.environ["ACL_DOUBLE_TIMING"] = "" if os.environ.get("ACL_DOUBLE_TIMING") else "1"

    def elapsed_time(self, stop):
        return 1.0


torch.npu = types.SimpleNamespace(Event=Event, synchronize=lambda: None)
