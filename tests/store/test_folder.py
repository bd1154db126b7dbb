import threading

import pytest
from store_contract import StoreContract

from ablate.outages import OutageError
from ablate.store.store import Store


class TestFolder(StoreContract):
    @pytest.fixture
    def store(self, tmp_path):
        return Store(tmp_path / "store")


def test_a_lost_mount_is_waited_for_and_not_mistaken_for_an_empty_store(tmp_path, monkeypatch):
    store = Store(tmp_path / "store")
    store.put("a.json", {"n": 1})
    (tmp_path / "store").rename(tmp_path / "away")
    monkeypatch.setenv("ABLATE_STORE_WAIT", "0")
    for action in (lambda: store.has("a.json"), lambda: store.get("a.json"), lambda: store.put("b.json", {})):
        with pytest.raises(OutageError, match="no longer there"):
            action()
    monkeypatch.delenv("ABLATE_STORE_WAIT")
    threading.Timer(0.2, (tmp_path / "away").rename, [tmp_path / "store"]).start()
    assert store.get("a.json") == {"n": 1}
