# For a namespace of textmill's own: kubectl create -f namespace.yaml
# It is in no kustomization, so that none relabels or deletes the namespace of a Kubeflow Profile, or KFP's own.
apiVersion: v1
kind: Namespace
metadata:
  name: ml
  labels:
    # Every pod here meets `restricted`. Whether KFP's do depends on how KFP was installed, so that level only warns.
    pod-security.kubernetes.io/enforce: baseline
    pod-security.kubernetes.io/warn: restricted
    pod-security.kubernetes.io/audit: restricted
