"""The commands around a worker: send, resend and watch."""
