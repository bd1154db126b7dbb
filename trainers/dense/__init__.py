"""One-stage detectors: SSD, RetinaNet and ATSS as choices of neck, head, assigner and loss."""
