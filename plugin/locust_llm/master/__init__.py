"""Runs on the master: settings, the plan, the sweep and its recording. It never imports Locust."""
