"""The Python half of grading: it loads a task in one worker, and a candidate in another."""
