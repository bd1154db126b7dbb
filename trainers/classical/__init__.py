"""The detectors that came before deep networks. None needs torch. See docs/classical.md."""
