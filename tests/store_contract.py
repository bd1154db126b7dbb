"""What a store does on any medium. A test class inherits this, and gives a `store` fixture."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ablate.errors import InputError
from ablate.store.medium import BusyError


class StoreContract:
    def test_what_is_put_comes_back(self, store):
        assert store.get("a/b c.json") is None and not store.has("a/b c.json")
        store.put("a/b c.json", {"é": 1})
        store.put_arrays("a/x/y.npz", {"v": np.arange(3)})
        store.put_tensors("ab.safetensors", {"w": np.ones((2, 3))[:, ::2]}, {"step": 4})
        assert store.get("a/b c.json") == {"é": 1} and store.get_arrays("a/x/y.npz")["v"].tolist() == [0, 1, 2]
        arrays, state = store.get_tensors("ab.safetensors")
        assert (arrays["w"].shape, state) == ((2, 2), {"step": 4})
        assert store.names("a") == ["a/b c.json", "a/x/y.npz"] and store.within("a").has("x/y.npz")
        store.remove("a/b c.json"), store.remove("a/b c.json")
        assert store.names() == ["a/x/y.npz", "ab.safetensors"]

    @pytest.mark.parametrize("reader", ["get", "get_arrays", "get_tensors"])
    def test_a_damaged_file_is_named(self, store, reader):
        getattr(store, reader.replace("get", "put"))("file", {} if reader == "get" else {"v": np.arange(9)})
        for length in (len(store.read("file")) - 2, 5, 0):
            store.write("file", store.read("file")[:length])
            with pytest.raises(InputError, match="file: damaged"):
                getattr(store, reader)("file")

    def test_a_lock_admits_one_at_a_time(self, store):
        def count(_):
            with store.lock("counter"):
                store.put("counter", {"n": (store.get("counter") or {"n": 0})["n"] + 1})

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(count, range(12)))
            assert store.get("counter") == {"n": 12}
            with store.lock("counter"), pytest.raises(BusyError):
                pool.submit(store.lock("counter", wait=False).__enter__).result()
