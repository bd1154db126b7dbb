"""From scored trials to conclusions: effects, the winner, the ensemble."""
