"""Labelled images: the Dataset type, its readers, splits and checks."""
