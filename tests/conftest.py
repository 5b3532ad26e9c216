def pytest_addoption(parser):
    parser.addoption("--sweeps", action="store_true", help="also run the tests that are marked as sweeps")
    parser.addoption("--changes", type=int, default=80, help="how many folders test_one_change.py tries")


def pytest_configure(config):
    config.addinivalue_line("markers", "sweep: one check over many families, variants or seeds; needs --sweeps")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--sweeps"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("sweep")])
        items[:] = [item for item in items if not item.get_closest_marker("sweep")]
