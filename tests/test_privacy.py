from ablate.privacy import describe, trace_of


def test_an_error_is_stored_without_credentials(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wJalrXUtnFEMI/K7")
    monkeypatch.setenv("SORT_KEY", "name")
    error = OSError("name: postgresql://ann:p@ss@db/runs refused wJalrXUtnFEMI/K7")
    assert describe(error) == "OSError: name: postgresql://db/runs refused <AWS_SECRET_ACCESS_KEY>"
    assert trace_of(error).strip() == describe(error)
