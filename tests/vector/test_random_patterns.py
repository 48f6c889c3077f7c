"""Access patterns in combinations that no one thought of."""

import pytest

from halo.lang.pipeline import Pipeline
from tests.vector.patterns import Pattern


@pytest.mark.parametrize("seed", range(27, 40))
def test_a_random_mix_of_patterns_agrees_with_the_reference(seed):
    pattern = Pattern(seed)
    used = Pipeline.of(pattern.output).arguments
    pattern.kernel().check(**{name: size for name, size in pattern.sizes.items() if name in used})
