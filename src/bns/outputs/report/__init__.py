"""A model as one HTML page, and as one diagram. Only the page loads matplotlib."""
