from crawl_assets.cli.app import main

main()
