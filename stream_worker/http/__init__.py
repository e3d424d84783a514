"""HTTP and WebSocket, as a transport of the pipeline."""
