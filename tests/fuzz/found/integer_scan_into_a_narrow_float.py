import pytest

import halo

i, r = halo.Var("i"), halo.RVar("r", 1, 65536)
steps = halo.Input("steps", (65536,), "int32", range=(1, 2))
f = halo.Func("f", steps.shape, "bfloat16")
f[i] = 0
f[r] = f[r - 1].astype("int32") + steps[r]
s = halo.Schedule(f)
with pytest.raises(halo.ScheduleError):  # Each step rounds, so the scan cannot be cut into blocks.
    s[f].update(0).rfactor(s[f].update(0).split(r, 64)[0])
