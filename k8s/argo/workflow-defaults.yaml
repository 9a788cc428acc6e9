# For `workflowDefaults` in the ConfigMap of KFP's workflow-controller: see docs/kubernetes.md.
spec:
  # Argo merges these into KFP's templates of the same names. `container` only keeps them valid where there is none.
  # Not `templateDefaults`: it would wrap the exit handler in a retry, and Argo then drops that when a run is cancelled.
  templates:
    # A step is retried as often as its pipeline asks, whether it crashed or lost its pod.
    # For pods with A annotations and L labels, repeat this as metadata-A-L-retry-system-container-impl.
    - {name: retry-system-container-impl, retryStrategy: {retryPolicy: Always}, container: {image: unused}}
    # A driver is retried if it lost its pod.
    - {name: system-container-driver, retryStrategy: {retryPolicy: OnError, limit: "2"}, container: {image: unused}}
    - {name: system-dag-driver, retryStrategy: {retryPolicy: OnError, limit: "2"}, container: {image: unused}}
  # Kubernetes runs the hook before it sends the SIGTERM that KFP's launcher dies of, so the train step gets to save.
  # In any other pod the hook ends at once.
  podSpecPatch: |
    terminationGracePeriodSeconds: 120
    containers:
      - name: main
        lifecycle:
          preStop:
            exec:
              command:
                - sh
                - -c
                - |
                  file="${TMPDIR:-/tmp}/textmill.pid"
                  [ -f "$file" ] || exit 0
                  pid=`cat "$file"`
                  kill "$pid"
                  while [ -f "$file" ] && kill -0 "$pid"; do sleep 1; done
