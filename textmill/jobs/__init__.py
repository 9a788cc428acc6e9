"""A job is one run of the pipeline. Here are the records that its steps pass on, its trials, log and status."""
