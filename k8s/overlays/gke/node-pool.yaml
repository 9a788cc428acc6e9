# The GPU pool that cluster.yaml selects:
#   gcloud container node-pools create textmill-gpu --cluster NAME --location LOCATION --flags-file node-pool.yaml
--machine-type: g2-standard-8 # one L4, 8 cores, 32 GB
--accelerator: {type: nvidia-l4, count: 1, gpu-driver-version: latest}
--disk-size: 100
--enable-autoscaling:
--num-nodes: 1
--min-nodes: 0
--max-nodes: 8
--node-labels: {pool: textmill-gpu}
--node-taints: {nvidia.com/gpu: "present:NoSchedule"}
