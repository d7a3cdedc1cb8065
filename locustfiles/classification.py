"""locust -f locustfiles/classification.py -H http://localhost:8000"""

from locust_llm import LLMUser


class Classification(LLMUser):
    profile = "classification"
