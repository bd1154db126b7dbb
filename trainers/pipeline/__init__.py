"""The input pipeline: from a Dataset to augmented batches."""
