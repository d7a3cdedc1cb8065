"""URLs and secrets. Every process uses this, and it imports neither Locust nor ssl."""
