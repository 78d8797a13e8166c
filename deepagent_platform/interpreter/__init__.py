"""QuickJS inside WebAssembly, inside a child process. It knows nothing of agents."""
