from trtcore.cli import main

main()
