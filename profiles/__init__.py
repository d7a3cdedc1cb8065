"""Built-in workloads, as YAML."""
