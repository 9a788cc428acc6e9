# KServe downloads a model with the S3 keys of this account's Secret, or with the cloud role that is bound to it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: reviews
secrets:
  - name: textmill-s3
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: reviews
spec:
  predictor:
    serviceAccountName: reviews
    minReplicas: 1
    model:
      modelFormat: {name: mlflow}
      protocolVersion: v2
      # MLServer with the model's requirements, which KServe's own image lacks: see docs/deploying.md.
      image: textmill-mlserver:0.1.0
      # textmill sets this, and the variable, to the champion's.
      storageUri: s3://textmill/mlflow/no-version-yet
      env:
        - {name: TEXTMILL_MODEL_URI, value: ""}
        - {name: OMP_NUM_THREADS, value: "1"}
        - {name: MLSERVER_PARALLEL_WORKERS, value: "0"}
      resources:
        requests: {cpu: "1", memory: 2Gi}
        limits: {cpu: "1", memory: 2Gi}
