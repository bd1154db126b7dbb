"""One matcher, and the scores on top of it."""
