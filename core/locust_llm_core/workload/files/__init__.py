"""The files behind a profile: YAML, datasets, traces and logs."""
