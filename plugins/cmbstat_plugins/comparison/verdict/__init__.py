"""`compare`, and the tests with the spectrum fitted on which its verdict rests."""
