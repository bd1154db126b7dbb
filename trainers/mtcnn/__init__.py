"""MTCNN: a cascade of three small networks, each trained on what the ones before it let through."""
