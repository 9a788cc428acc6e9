"""The train step: starts one trial here, under torchrun or as a TrainJob, and keeps its checkpoints."""
