"""The schemas of the config and the cluster profile, and how both are read from YAML and overrides."""
