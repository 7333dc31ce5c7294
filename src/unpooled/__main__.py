from unpooled.cli import main

main()
