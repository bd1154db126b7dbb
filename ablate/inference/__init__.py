"""From image to boxes, without torch. A study and a bundle run this same code."""
