# KFP's driver and launcher and Argo's executor run under the account of the run.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: textmill-kfp-runtime
rules:
  # The executor reports each step's result.
  - apiGroups: [argoproj.io]
    resources: [workflowtaskresults]
    verbs: [create, patch]
  # The driver and the launcher look up their own pod and run.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [argoproj.io]
    resources: [workflows]
    verbs: [get]
  # Where KFP keeps its own artifacts and logs, and the keys to that place.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kfp-launcher]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [mlpipeline-minio-artifact]
    verbs: [get]
  # A multi-user KFP checks these when a pod records its task and its artifacts.
  - apiGroups: [pipelines.kubeflow.org]
    resources: [runs]
    verbs: [get, list, update]
  - apiGroups: [pipelines.kubeflow.org]
    resources: [artifacts]
    verbs: [create, get, list]
  - apiGroups: [pipelines.kubeflow.org]
    resources: [pipelines]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: textmill-kfp-runtime
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: textmill-kfp-runtime}
subjects:
  - {kind: ServiceAccount, name: textmill}
