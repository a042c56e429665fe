"""One driver, which owns stopping, status and history, and the methods that it steps."""
