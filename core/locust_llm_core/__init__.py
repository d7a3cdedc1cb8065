"""What the plugin and the reports agree on. It imports neither, nor Locust, gevent or matplotlib."""
