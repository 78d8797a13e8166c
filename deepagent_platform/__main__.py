from deepagent_platform.cli import main

main()
