"""`deepagent test`: cases, their recordings, and what is concluded from them."""
