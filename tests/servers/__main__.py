"""Install every server now, so that no test's time limit has to cover a download."""

import sys
from concurrent.futures import ThreadPoolExecutor

from tests.servers import installs, models, postgres, temporal

try:
    # Only Chromium comes from elsewhere. The others take turns at micromamba's cache.
    with ThreadPoolExecutor() as pool:
        chromium = pool.submit(installs.chromium)
        models.install_ollama()
        models.install_llama_cpp()
        models.install_models()
        postgres.install()
        temporal.install()
        chromium.result()
except installs.SetupError as error:
    sys.exit(str(error))
