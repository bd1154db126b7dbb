"""Ready studies. Each YAML file here runs by its name."""
