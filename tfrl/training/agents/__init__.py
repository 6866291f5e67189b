"""The global agent, which learns, and each thread's local agent."""
