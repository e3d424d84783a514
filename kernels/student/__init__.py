"""The C of a student: a cache of words, sums of a table's rows, and a softmax."""
