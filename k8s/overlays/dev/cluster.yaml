# The cluster profile of this overlay. It trains on CPUs. The addresses on 127.0.0.1 are port forwards:
#   kubectl -n kubeflow port-forward service/ml-pipeline 8888
#   kubectl -n ml port-forward service/mlflow 5000
#   kubectl -n ml port-forward service/s3 8333
host: http://127.0.0.1:8888
namespace: ml
service_account: textmill
store: s3://textmill/store
s3_endpoint: http://s3.ml:8333
mlflow: http://mlflow.ml:5000
secret: textmill-s3
images: {cpu: "textmill:0.1.0"}
resources:
  train: {cpu: 2, memory: 4Gi}
client:
  mlflow: http://127.0.0.1:5000
  s3_endpoint: http://127.0.0.1:8333
