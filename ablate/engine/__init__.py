"""Runs a plan against the store, on Ray Tune."""
