"""The DeepSeek Harness (DSH) process and its settings, which its agent, reducers and routes share."""
