# A cluster on AWS that adds pre-emptible GPU nodes as a study needs them. Replace the words in capitals, then:
#   ray up cluster/launcher.yaml           # also gives the nodes this machine's Ray token
#   ray dashboard cluster/launcher.yaml    # a tunnel to the job server, which listens only on the head's loopback
#   ablate submit STUDY --address http://localhost:8265 --data s3://BUCKET/data --results s3://BUCKET/results
cluster_name: ablate
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/ablate:0.2.0 # from cluster/Dockerfile
  container_name: ablate
  run_options: [--ulimit nofile=65536:65536]
  head_run_options: [--env MLFLOW_TRACKING_URI=http://MLFLOW_HOST:5000]
  worker_run_options: [--gpus all]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # it runs drivers, and no trials
    node_config:
      InstanceType: m6i.2xlarge
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300} # GB, for the image and a copy of the data
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: ray-autoscaler-v1} # the head's, which may use S3; better, make one for your bucket alone
      BlockDeviceMappings: *disk

# The image has everything. Without these, Ray would install its own packages over it.
setup_commands: []
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
