# Keep it at or above parallelism × gpu.nodes × gpu.count of the cluster profile.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: textmill-gpus
spec:
  hard:
    requests.nvidia.com/gpu: "8"
