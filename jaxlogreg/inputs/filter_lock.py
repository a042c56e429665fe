"""A lock to hold while calling pandas or scikit-learn.

They use `warnings.catch_warnings`, which saves and restores the filters of the whole process. Where
two threads overlap in it, the last to leave restores the other's temporary filters for good.
"""

import os
import threading

FILTER_LOCK = threading.RLock()

if hasattr(os, "register_at_fork"):  # a child must not inherit it from a thread that it lacks
    os.register_at_fork(
        before=FILTER_LOCK.acquire,
        after_in_parent=FILTER_LOCK.release,
        after_in_child=FILTER_LOCK.release,
    )
