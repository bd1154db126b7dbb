"""What gets trained: one loop, one input pipeline, one folder per detector family."""
