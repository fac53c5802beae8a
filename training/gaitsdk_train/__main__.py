"""Entry point of `gaitsdk-train`. It loads without the [train] extra, to say that the extra is needed."""

import logging
import sys
from importlib.util import find_spec

REQUIRED_MODULES = ("torch", "onnx", "onnxscript", "sklearn", "matplotlib")


def main() -> None:
    missing = [name for name in REQUIRED_MODULES if find_spec(name) is None]
    if missing:
        sys.exit(
            f"gaitsdk-train needs the [train] extra ({', '.join(missing)} not found).\n"
            'Install it from your clone of gaitsdk with: pip install ".[train]"'
        )
    from gaitsdk.cli.terminal import run_app
    from gaitsdk.inference import raise_if_out_of_memory
    from gaitsdk_train.commands import app
    from gaitsdk_train.progress import ConsoleHandler

    logger = logging.getLogger("gaitsdk_train")
    logger.setLevel(logging.INFO)
    logger.addHandler(ConsoleHandler())
    logger.propagate = False

    def run_commands() -> None:
        try:
            app()
        except RuntimeError as error:
            raise_if_out_of_memory(error)
            raise

    run_app(run_commands)


if __name__ == "__main__":
    main()
