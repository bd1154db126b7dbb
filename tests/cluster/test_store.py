import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from store_contract import StoreContract

from ablate.errors import InputError
from ablate.outages import OutageError
from ablate.store import bucket
from ablate.store.location import open_store

pytestmark = pytest.mark.cluster


class TestBucket(StoreContract):
    @pytest.fixture
    def store(self, s3):
        return open_store(f"{s3.uri}/{uuid.uuid4().hex}")

    def test_the_lock_of_a_dead_holder_is_taken_over(self, store, monkeypatch):
        monkeypatch.setattr(bucket, "STALE_POLLS", 3)
        store.write("work.lock", b"dead 1")
        with store.lock("work", wait=False):
            assert not store.read("work.lock").startswith(b"dead")
        assert not store.has("work.lock")

    def test_a_server_that_shuts_down_never_seems_empty(self, store, s3):
        store.write("folder/file", b"")
        try:
            with ThreadPoolExecutor() as pool, pytest.raises(OutageError):
                pool.submit(s3.stop)
                while True:
                    assert list(store.medium.listing("folder")) == ["folder/file"]
        finally:
            s3.start()


def test_a_missing_bucket_is_told_at_once(s3):
    with pytest.raises(InputError, match="NoSuchBucket"):
        open_store("s3://no-such-bucket/results")
