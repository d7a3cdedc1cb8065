from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_make_parametrize_id(val, argname):
    # Parallel workers must collect the same names, and archives carry the time they were made.
    return argname if isinstance(val, bytes) else None
