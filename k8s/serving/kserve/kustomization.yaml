# Serves the model `reviews` with KServe. In the cluster profile:
#
#   deploy: {kind: InferenceService, models: {reviews: reviews}, artifact_root: s3://textmill/mlflow}
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ml
resources:
  - rbac.yaml
  - inference-service.yaml
