"""Lightning callbacks. They share state only through the module."""
