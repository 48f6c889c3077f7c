import pytest

from tests.export import kernels


@pytest.fixture(scope="session")
def norm():
    return kernels.norm()


@pytest.fixture(scope="session")
def layers():
    return kernels.layers()
