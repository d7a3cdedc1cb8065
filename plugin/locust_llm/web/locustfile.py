"""What `locust-llm web` runs: users that play whichever profile the form names."""

from locust_llm import LLMUser


class ProfileUser(LLMUser):
    """Named as the class of `locust-llm worker` is, so that such workers can serve it."""
