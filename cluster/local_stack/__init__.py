"""Ray, MLflow, PostgreSQL and S3 on this machine's loopback. Each part also works alone, and can be restarted."""
