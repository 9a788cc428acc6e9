"""What each command does, on a laptop and on a cluster alike."""
