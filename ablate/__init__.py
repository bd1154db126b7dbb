"""Find out which changes really help a detector."""
