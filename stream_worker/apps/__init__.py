"""The programs that users start: the Kafka worker, the HTTP server and `Judge`."""
