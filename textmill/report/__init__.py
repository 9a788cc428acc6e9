"""What a reviewer reads: the run's description in MLflow, and report.html."""
