# Amazon EKS. Pods reach S3 through IAM roles for service accounts (IRSA), so there are no keys.
# Set the image, the bucket, its region and the two roles, here and in cluster.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ml
resources:
  - ../../base
images:
  - {name: textmill, newName: registry.example.com/textmill}
configMapGenerator:
  - name: mlflow
    behavior: merge
    literals:
      - MLFLOW_ARTIFACTS_DESTINATION=s3://acme/mlflow
      - AWS_DEFAULT_REGION=us-east-1
patches:
  - patch: |
      apiVersion: v1
      kind: ServiceAccount
      metadata:
        name: textmill
        annotations:
          eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/textmill
  - patch: |
      apiVersion: v1
      kind: ServiceAccount
      metadata:
        name: mlflow
        annotations:
          eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/textmill-mlflow
  - target: {kind: Deployment, name: mlflow}
    patch: |
      - {op: test, path: /spec/template/spec/containers/0/envFrom/1/secretRef/name, value: textmill-s3}
      - {op: remove, path: /spec/template/spec/containers/0/envFrom/1}
