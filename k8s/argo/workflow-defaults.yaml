# For `workflowDefaults` in the ConfigMap of KFP's workflow-controller: see docs/kubernetes.md.
spec:
  # A step is retried as often as its pipeline asks, whether it crashed or lost its pod. The limit is for all that
  # names none, groups of steps too: with more than 0, a failure would be repeated once more on each level of the DAG.
  templateDefaults:
    retryStrategy:
      retryPolicy: Always
      limit: "0"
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
