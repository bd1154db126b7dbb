# One study, on the cluster of ray-cluster.yaml and with the code in its image. Replace BUCKET.
# To resume or extend the study, delete this job and apply it again.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: talk-axes
spec:
  clusterSelector: {ray.io/cluster: ablate}
  entrypoint: ablate run talk_axes --data s3://BUCKET/data --results s3://BUCKET/results --set resources.max_gpus=8
