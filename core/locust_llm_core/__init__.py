"""What the plugin and the reports agree on. It needs no Locust, gevent or matplotlib."""
