# The GPU pool that cluster.yaml selects. Set your cluster's name and region, then:
#   eksctl create nodegroup --config-file node-pool.yaml
apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata:
  name: my-cluster
  region: us-east-1
managedNodeGroups:
  - name: textmill-gpu
    instanceType: g6.2xlarge # one L4, 8 cores, 32 GiB
    amiFamily: AmazonLinux2023
    volumeSize: 100
    minSize: 0
    desiredCapacity: 1
    maxSize: 8
    labels: {pool: textmill-gpu}
    taints:
      - {key: nvidia.com/gpu, value: present, effect: NoSchedule}
    # So that the Cluster Autoscaler knows the labels and taints of a pool that has no node.
    propagateASGTags: true
