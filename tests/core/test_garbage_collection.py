import gc

import pytest

from ledger.core.garbage_collection import pause_collection


def test_collector_is_enabled_again_after_an_error_in_nested_blocks():
    with pause_collection():
        with pytest.raises(KeyError), pause_collection():
            raise KeyError
        assert not gc.isenabled()
    assert gc.isenabled()
