# Where to run. Check it with: textmill doctor --cluster cluster.yaml
host: https://kubeflow.example.com/pipeline
namespace: ml
store: s3://acme/textmill
s3_endpoint: null  # for S3 services other than AWS
mlflow: http://mlflow.ml:5000  # as pods reach it
secret: textmill-s3  # null with IRSA or workload identity
images:
  cpu: registry.example.com/textmill:0.1.0
  gpu: registry.example.com/textmill:0.1.0-cuda
parallelism: 2  # trials at once
resources:  # scratch disk for about 3 GB of data
  snapshot: {disk: 20Gi}
  tokenize: {disk: 20Gi}
  evaluate: {disk: 20Gi}
gpu:  # null: train on CPUs
  count: 1
  nodes: 1
  node_selector: {pool: a100}
  tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
client:  # how your own machine gets in
  token_account: default-editor  # your kubeconfig makes its tokens
  mlflow: http://127.0.0.1:5000  # kubectl -n ml port-forward service/mlflow 5000
