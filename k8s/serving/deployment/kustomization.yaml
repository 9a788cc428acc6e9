# Serves the model `reviews` with `mlflow models serve`. In the cluster profile:
#
#   deploy: {models: {reviews: reviews}}
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ml
resources:
  - rbac.yaml
  - server.yaml
