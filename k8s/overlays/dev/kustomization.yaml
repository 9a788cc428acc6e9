# For a throwaway cluster, such as kind: it brings its own S3 and PostgreSQL, and its passwords are public.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ml
labels:
  - pairs: {app.kubernetes.io/part-of: textmill}
resources:
  - ../../base
  - postgres.yaml
  - s3.yaml
  - bucket.yaml
configMapGenerator:
  - name: mlflow
    behavior: merge
    literals:
      - AWS_ENDPOINT_URL=http://s3:8333
secretGenerator:
  - name: textmill-s3
    options: {disableNameSuffixHash: true} # the cluster profile names it
    literals:
      - AWS_ACCESS_KEY_ID=textmill
      - AWS_SECRET_ACCESS_KEY=for-development-only
  - name: mlflow-database
    literals:
      - password=for-development-only
      - uri=postgresql://mlflow:for-development-only@postgres:5432/mlflow
