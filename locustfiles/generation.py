"""locust -f locustfiles/generation.py -H http://localhost:8000"""

from locust_llm import LLMUser


class Generation(LLMUser):
    profile = "generation"
