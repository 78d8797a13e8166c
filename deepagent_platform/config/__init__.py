"""Files in, an immutable registry out. Nothing here imports LangChain, uses the network or runs user code."""
