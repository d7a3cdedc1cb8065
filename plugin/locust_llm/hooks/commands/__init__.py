"""Our own commands that send load. They set Locust up themselves, with no locustfile."""
