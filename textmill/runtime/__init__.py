"""What surrounds a step: its pod, and the Argo Workflow that KFP runs it in."""
