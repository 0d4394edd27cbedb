"""The five steps of the page. Each holds its own state, and reads that of earlier steps."""
