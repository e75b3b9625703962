"""Running graphs on a Dask cluster.

When a package is built, `graph.pieces` cuts each annotated graph into internal ops and a manifest that says
how they fit together. `remote.distribute` reads that, and drives `worker` on each of the cluster's workers.
"""
