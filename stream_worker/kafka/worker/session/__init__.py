"""One run of one partition, from a restore to the first failure. session.py joins the parts."""
