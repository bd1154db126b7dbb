# Retrains the model `shelves` each night, on the cluster of ray-cluster.yaml. Replace the name, REGISTRY and BUCKET.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: ablate-retrain
spec:
  schedule: 17 2 * * *
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1 # a second attempt continues the first
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          terminationGracePeriodSeconds: 120 # deleting the pod stops the Ray job
          containers:
            - name: submit
              image: REGISTRY/ablate:0.2.0
              command: [ablate, submit, --retrain, shelves, --data, s3://BUCKET/cameras, --results, s3://BUCKET/results]
              env:
                - {name: RAY_API_SERVER_ADDRESS, value: "http://ablate-head-svc:8265"}
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef: {name: ablate-token, key: auth_token}
              resources:
                limits: {cpu: "1", memory: 1Gi}
