from tests.test_magic import notebook

__all__ = ["notebook"]
