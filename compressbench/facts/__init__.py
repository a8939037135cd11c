"""What a fact is, how it is found in a log, whether it survived, and how an answer is graded."""
