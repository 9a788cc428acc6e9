# The cluster profile of this overlay, for the GPU pool of node-pool.yaml.
host: https://kubeflow.example.com/pipeline
namespace: ml
service_account: textmill
store: s3://acme/textmill
region: us-east-1
mlflow: http://mlflow.ml:5000
secret: null # IRSA
images:
  cpu: registry.example.com/textmill:0.1.0
  gpu: registry.example.com/textmill:0.1.0-cuda
parallelism: 2
resources:
  snapshot: {disk: 20Gi}
  tokenize: {disk: 20Gi}
  evaluate: {disk: 20Gi}
  train: {cpu: 6, memory: 24Gi}
gpu:
  count: 1
  node_selector: {pool: textmill-gpu}
  tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
client:
  mlflow: http://127.0.0.1:5000 # kubectl -n ml port-forward service/mlflow 5000
