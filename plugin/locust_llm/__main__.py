import sys

from locust_llm.cli.main import main

sys.exit(main())
