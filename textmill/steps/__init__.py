"""What each step of the DAG does. A step takes a `StepContext` and no KFP type, so commands can reuse it."""
