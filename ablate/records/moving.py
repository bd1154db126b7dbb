"""MLflow records absolute places. This mends them in a database that has been moved or copied with its artifacts."""

import sqlite3
from contextlib import closing
from pathlib import Path

ARTIFACTS = "mlflow-artifacts"  # beside the database
_PLACES = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def follow_move(database: Path) -> None:
    if not (artifacts := database.parent / ARTIFACTS).is_dir():
        return
    with closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        query = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location LIKE ?"
        for old in {place for (place,) in connection.execute(query, [f"file:%/{ARTIFACTS}"])} - {artifacts.as_uri()}:
            for table, column in _PLACES:
                connection.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", [old, artifacts.as_uri()])
