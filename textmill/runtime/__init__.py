"""What every process needs: errors, progress output, signals, its environment variables and its pod."""
