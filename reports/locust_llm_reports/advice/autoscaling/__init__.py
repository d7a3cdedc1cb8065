"""What keeps a replica within its SLO on Kubernetes: an admission limit and an autoscaler."""
