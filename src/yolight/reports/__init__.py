"""HTML reports, their charts and thumbnails, and the tables that the console shows."""
