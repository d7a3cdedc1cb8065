"""locust -f locustfiles/mixed.py -H http://localhost:8000"""

from locust_llm import LLMUser


class Mixed(LLMUser):
    profile = "mixed"
