# Google Kubernetes Engine. Pods reach an S3 service with the keys in the Secret textmill-s3.
# Set the image, the bucket and its endpoint, here and in cluster.yaml.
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
      - AWS_ENDPOINT_URL=https://s3.example.com
      # Many S3 services reject the checksums that boto3 adds.
      - AWS_REQUEST_CHECKSUM_CALCULATION=when_required
