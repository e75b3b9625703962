"""`opkiln tune`: a search for the fastest schedule at given sizes, by building and timing candidates."""

from opkiln.tune.search import Outcome, Search
from opkiln.tune.workload import Wishes, Workload, workload_of

__all__ = ["Outcome", "Search", "Wishes", "Workload", "workload_of"]
