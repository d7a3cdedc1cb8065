"""The fleet plan: a day's traffic and a spike, replayed through an autoscaler."""
