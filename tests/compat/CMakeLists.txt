# What release 1.0 stored, and programs written against it.
