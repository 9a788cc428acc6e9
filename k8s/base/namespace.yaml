apiVersion: v1
kind: Namespace
metadata:
  name: ml
  labels:
    # Every pod here meets `restricted`. Whether KFP's do depends on how KFP was installed, so that level only warns.
    pod-security.kubernetes.io/enforce: baseline
    pod-security.kubernetes.io/warn: restricted
    pod-security.kubernetes.io/audit: restricted
