# A standing cluster for KubeRay 1.6 or later, which adds GPU pods as a study needs them. Replace REGISTRY, then:
#   kubectl create secret generic ablate-token --from-literal=auth_token="$(openssl rand -hex 32)"
#   kubectl create secret generic ablate-storage --from-env-file=FILE    # AWS_* and MLFLOW_* variables
#   kubectl apply -f cluster/kubernetes/ray-cluster.yaml
#   kubectl port-forward service/ablate-head-svc 8265
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: ablate
spec:
  rayVersion: 2.61.0
  authOptions: {mode: token, secretName: ablate-token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {idleTimeoutSeconds: 300}
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {num-cpus: "0"} # it runs drivers, and no trials
    template:
      spec:
        containers:
          - name: ray-head
            image: &image REGISTRY/ablate:0.2.0 # from cluster/Dockerfile
            envFrom: &storage
              - secretRef: {name: ablate-storage}
            resources:
              limits: {cpu: "4", memory: 16Gi, ephemeral-storage: 100Gi} # the disk holds a copy of the data
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: *image
              envFrom: *storage
              resources:
                limits: {cpu: "7", memory: 28Gi, ephemeral-storage: 100Gi, nvidia.com/gpu: "1"}
