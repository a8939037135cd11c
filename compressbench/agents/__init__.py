"""What plays a run: the built-in loop, a recorded log, or DeepSeek Harness."""
