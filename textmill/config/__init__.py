"""The validated config, and how it is read from files and overrides."""
