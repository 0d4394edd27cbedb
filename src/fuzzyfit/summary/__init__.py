"""The record that every result is shown through, and its text formats. It computes nothing."""
