"""The HTTP API and the review page. Every module but `settings` and `tokens` needs the [serve] extra."""
