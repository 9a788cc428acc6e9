# All that deploying asks of Kubernetes. Who may patch this object may run any code in its pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: textmill-deploy-reviews
rules:
  - apiGroups: [serving.kserve.io]
    resources: [inferenceservices]
    resourceNames: [reviews]
    verbs: [get, patch]
  # Only its pods show which version answers.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: textmill-deploy-reviews
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: textmill-deploy-reviews}
subjects:
  - {kind: ServiceAccount, name: textmill, namespace: ml}
