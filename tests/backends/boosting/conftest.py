import pytest

from tests.support.boosters import LIBRARIES


@pytest.fixture(params=LIBRARIES)
def library(request):
    return LIBRARIES[request.param]
