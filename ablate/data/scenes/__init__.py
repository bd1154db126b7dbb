"""Generated crowd scenes, the embedded data set."""
