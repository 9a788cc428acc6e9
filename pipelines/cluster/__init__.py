"""Runs the DAG on a cluster: placement, compiling, submitting, schedules and the doctor."""
