"""Faster R-CNN and Cascade R-CNN."""
