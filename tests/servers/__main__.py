"""Install every server now, so that no test's time limit has to cover a download."""

import sys
from concurrent.futures import ThreadPoolExecutor

from tests.servers import installs, models, node, pgbouncer, postgres, temporal

try:
    # Only the browsers and PgBouncer come from apt. The others take turns at micromamba's cache.
    with ThreadPoolExecutor() as pool:
        chromium, pooler = pool.submit(installs.chromium), pool.submit(pgbouncer.install)
        firefox = pool.submit(installs.firefox)
        models.install_ollama()
        models.install_llama_cpp()
        models.install_models()
        postgres.install()
        temporal.install()
        node.install()
        chromium.result()
        firefox.result()
        pooler.result()
except installs.SetupError as error:
    sys.exit(str(error))
