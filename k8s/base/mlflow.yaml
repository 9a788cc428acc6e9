apiVersion: v1
kind: ServiceAccount
metadata:
  name: mlflow
automountServiceAccountToken: false
---
apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector: {app.kubernetes.io/name: mlflow}
  ports:
    - {name: http, port: 5000, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: mlflow}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mlflow
        # Steps have no sidecar, and a Kubeflow profile's mesh would turn them away.
        sidecar.istio.io/inject: "false"
    spec:
      serviceAccountName: mlflow
      # The Service would set MLFLOW_PORT to tcp://…, which MLflow reads as an option.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: mlflow
          # The steps' CPU image, so that the server has the version of its clients.
          image: textmill:0.1.0
          command: [mlflow, server, --host=0.0.0.0, --port=5000, --workers=2, --serve-artifacts]
          envFrom:
            - configMapRef: {name: mlflow}
            - secretRef: {name: textmill-s3}
          env:
            - name: MLFLOW_BACKEND_STORE_URI
              valueFrom:
                secretKeyRef: {name: mlflow-database, key: uri}
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            # Any other Host gets a 403, while /health says 200. The last two are for `kubectl port-forward`.
            - name: MLFLOW_SERVER_ALLOWED_HOSTS
              value: "mlflow,mlflow:*,mlflow.$(NAMESPACE),mlflow.$(NAMESPACE):*,\
                mlflow.$(NAMESPACE).svc:*,mlflow.$(NAMESPACE).svc.cluster.local:*,localhost:*,127.0.0.1:*"
          ports:
            - {name: http, containerPort: 5000}
          # The first start creates the tables.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
