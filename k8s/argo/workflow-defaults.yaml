# For `workflowDefaults` in the ConfigMap of KFP's workflow-controller. Kubernetes runs the hook before it sends the
# SIGTERM that KFP's launcher dies of, so the train step gets to save. In any other pod the hook ends at once.
spec:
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
