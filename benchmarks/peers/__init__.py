"""The programs that Riparian is compared with. Each is imported only by a benchmark that runs it."""
