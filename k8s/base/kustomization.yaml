# It holds no credential. MLflow waits for the Secrets mlflow-database and textmill-s3: see docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ml
labels:
  - pairs: {app.kubernetes.io/part-of: textmill}
resources:
  - rbac.yaml
  - rbac-kfp.yaml
  - mlflow.yaml
  - network-policy.yaml
  - quota.yaml
configMapGenerator:
  - name: mlflow
    literals:
      - MLFLOW_ARTIFACTS_DESTINATION=s3://textmill/mlflow
      # Without its job workers and model catalogue, the server needs 0.5 GB instead of 3.4.
      - MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
      - MLFLOW_MODEL_CATALOG_URI=
      - MLFLOW_DISABLE_TELEMETRY=true
