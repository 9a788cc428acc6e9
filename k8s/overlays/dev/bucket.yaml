apiVersion: batch/v1
kind: Job
metadata:
  name: create-bucket
spec:
  backoffLimit: 20 # it fails until the S3 server is up
  ttlSecondsAfterFinished: 60 # a Job can't be changed, so one that stayed would block the next apply
  template:
    metadata:
      labels: {sidecar.istio.io/inject: "false"}
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: create-bucket
          image: textmill:0.1.0
          command:
            - python3
            - -c
            - |
              import boto3
              s3 = boto3.client("s3")
              if "textmill" not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]:
                  s3.create_bucket(Bucket="textmill")
          envFrom:
            - configMapRef: {name: mlflow}
            - secretRef: {name: textmill-s3}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {cpu: "1", memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
