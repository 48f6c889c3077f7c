"""Real Graph Kernel files, from HALO_REFERENCE_DATA/graph-kernel: each builds and is checked."""

import math
import os
from pathlib import Path

import pytest

import halo
from halo.lang.arguments import Arguments
from halo.lang.pipeline import Pipeline

FOLDER = os.environ.get("HALO_REFERENCE_DATA")
FILES = sorted(Path(FOLDER, "graph-kernel").glob("*/*.*")) if FOLDER else []
REFUSED = {"resnet50_im2col_single_op": "not a graph", "sponge_gather_complex": "complex64"}
MOST_CHECKED = 20_000_000  # Elements of one tensor. Larger files are only timed.


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_file(path):
    if path.stem in REFUSED:
        with pytest.raises(halo.UnsupportedError, match=REFUSED[path.stem]):
            halo.from_graph_kernel(path)
        return
    outputs = halo.from_graph_kernel(path)
    pipeline, kernel = Pipeline.of(outputs), halo.build(outputs)
    profile = kernel.profile()
    print(f"{path.stem}: {profile.time_us:.1f} simulated µs in {profile.launches} launches")
    assert profile.time_us > 0
    if (
        max(math.prod(Arguments().shape(each)) for each in (*pipeline.inputs, *pipeline.funcs))
        <= MOST_CHECKED
    ):
        assert kernel.check().elements > 0
