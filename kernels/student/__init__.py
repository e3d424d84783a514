"""The C of a student: sums of a table's rows, and a softmax of each row of a matrix."""
