from taskqueue._cli import main

main()
