"""Boxes and what is done to them: overlap, suppression, fusion, tiles."""
