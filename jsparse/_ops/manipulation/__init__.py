"""Array manipulation: reshaping, transposing, joining and splitting."""
