"""Points what serves a model on Kubernetes at its champion."""
