from ablate.boxes.compiled import kernel


def test_a_kernel_runs_where_numba_has_no_folder_to_cache_in(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])

    def double(number):
        return 2 * number

    compiled = kernel(double)
    assert (compiled(4), compiled.stats.cache_path) == (8, None)
