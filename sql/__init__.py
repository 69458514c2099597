"""One relation a file: features, metrics and the warehouse views."""
