"""Matrices as zarr tiles that dask tasks read and write. Tasks pass addresses, never tiles."""
