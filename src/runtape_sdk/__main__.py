from runtape_sdk.cli import main

main()
