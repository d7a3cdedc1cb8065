"""What to do: caps, replicas, picks and autoscaling."""
