from causcf.cli import main

main()
