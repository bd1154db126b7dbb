from ablate.privacy import describe, trace_of, without_credentials


def test_an_error_is_stored_without_credentials(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wJalrXUtnFEMI/K7")
    monkeypatch.setenv("SORT_KEY", "name")
    error = OSError("name: postgresql://ann:p@ss@db/runs refused wJalrXUtnFEMI/K7")
    assert describe(error) == "OSError: name: postgresql://db/runs refused <AWS_SECRET_ACCESS_KEY>"
    assert trace_of(error).strip() == describe(error)


def test_a_password_may_hold_a_slash_and_a_path_an_at_sign():
    assert without_credentials("postgresql://ann:ab/cd+12@db:5432/runs") == "postgresql://db:5432/runs"
    assert without_credentials("http://host:5000/models/m@champion") == "http://host:5000/models/m@champion"
