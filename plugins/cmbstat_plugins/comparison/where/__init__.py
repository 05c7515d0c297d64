"""Where two datasets differ: along a scan, between subsets, by region and by scale."""
