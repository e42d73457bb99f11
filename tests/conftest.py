from hypothesis import HealthCheck, settings

pytest_plugins = ["support.through_agent"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
