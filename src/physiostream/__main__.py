from physiostream.adapters.cli import main

main()
