# The account of a run, and all that textmill's own code asks of Kubernetes. rbac-kfp.yaml has what KFP asks.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: textmill
---
# KFP doesn't tell a run why a step has failed, or that it was cancelled. Without this Role, causes are less exact.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: textmill-observer
rules:
  - apiGroups: [argoproj.io]
    resources: [workflows]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: textmill-observer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: textmill-observer}
subjects:
  - {kind: ServiceAccount, name: textmill}
---
# Used only with gpu.nodes above 1. Who may create a TrainJob may start any pod in the namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: textmill-train-jobs
rules:
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [create, get, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: textmill-train-jobs
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: textmill-train-jobs}
subjects:
  - {kind: ServiceAccount, name: textmill}
