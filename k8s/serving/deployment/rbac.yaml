# All that deploying asks of Kubernetes. Who may patch this object may run any code in its pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: textmill-deploy-reviews
rules:
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [reviews]
    verbs: [get, patch]
  # To say why a rollout is not ready.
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
