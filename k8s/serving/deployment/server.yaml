apiVersion: v1
kind: Service
metadata:
  name: reviews
spec:
  selector: {app.kubernetes.io/name: reviews}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reviews
spec:
  replicas: 2
  # An old pod goes only once a new one answers, so a version that doesn't load takes nothing down.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: reviews}
  template:
    metadata:
      labels: {app.kubernetes.io/name: reviews}
    spec:
      automountServiceAccountToken: false
      # MLflow's Service would set MLFLOW_PORT to tcp://…, which MLflow reads as an option.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          # The steps' CPU image runs every model. An ONNX model needs only its own requirements.txt.
          image: textmill:0.1.0
          command: [mlflow, models, serve, --env-manager=local, --host=0.0.0.0, --port=8080]
          args: ["--model-uri=$(TEXTMILL_MODEL_URI)"]
          env:
            # textmill sets this to the champion's number, such as models:/reviews/7.
            - {name: TEXTMILL_MODEL_URI, value: models:/reviews@champion}
            - {name: MLFLOW_TRACKING_URI, value: "http://mlflow.ml:5000"}
            - {name: MLFLOW_DISABLE_TELEMETRY, value: "true"}
            # Otherwise the model starts a thread for each core of the node.
            - name: OMP_NUM_THREADS
              valueFrom:
                resourceFieldRef: {resource: limits.cpu}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /ping, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            # A pod gets requests for a moment after it is told to stop, until every node has heard of that.
            preStop:
              exec: {command: [sleep, "10"]}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "1", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
