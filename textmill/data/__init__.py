"""From the files that users have to checked, split and fingerprinted rows."""
