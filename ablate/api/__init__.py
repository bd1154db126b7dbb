"""The Python side of each command."""
