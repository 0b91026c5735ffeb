from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.support.camera_fixtures", "tests.support.rig_fixtures"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
