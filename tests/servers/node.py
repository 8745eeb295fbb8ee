"""Node.js, with the front-end clients that the tests drive."""

import os

from tests.servers.installs import cached, conda, execute

PACKAGES = ("@ag-ui/client@1.0.5", "ai@7.1.5", "ai6@npm:ai@6.0.347")


def install():
    """The path of `node`, and the folder that holds `node_modules`."""
    programs = conda("node", "nodejs=22")

    def fetch(folder):
        folder.mkdir()
        quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"]
        path = {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
        command = [programs / "npm", "install", "--prefix", folder, *quiet, *PACKAGES]
        execute(*command, env=os.environ | path)

    return programs / "node", cached("front-ends", PACKAGES, fetch)
