"""Install every server now, so that no test's time limit has to cover a download."""

import sys

from tests.servers import installs, models, postgres, temporal

try:
    models.install_ollama()
    models.install_llama_cpp()
    models.install_models()
    postgres.install()
    temporal.install()
    installs.chromium()
except installs.SetupError as error:
    sys.exit(str(error))
