"""Joins the master and the workers to Locust: the user class, events and runners."""
