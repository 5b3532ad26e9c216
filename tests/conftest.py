def pytest_addoption(parser):
    parser.addoption("--changes", type=int, default=80, help="how many folders test_one_change.py tries")
