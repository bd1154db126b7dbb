"""What a team would use without ablate."""
