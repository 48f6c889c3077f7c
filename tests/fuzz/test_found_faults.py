"""Small programs that once failed. Each script in found/ builds a kernel and checks it."""

import runpy
from pathlib import Path

import pytest

SCRIPTS = sorted((Path(__file__).parent / "found").glob("*.py"))


@pytest.mark.filterwarnings("ignore::halo.PerformanceWarning")
@pytest.mark.parametrize("script", SCRIPTS, ids=[script.stem for script in SCRIPTS])
def test_program_agrees_with_the_reference(script):
    runpy.run_path(str(script))
