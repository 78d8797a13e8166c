"""Saves a quantized copy of a model. It runs as a plain script: quantize.py SOURCE TARGET BITS."""

import importlib
import signal
import sys


def main(source: str, target: str, bits: str) -> None:
    mistralrs = importlib.import_module("mistralrs")  # its type stubs do not fit its own classes
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's own handler would wait for the engine
    # With the default type, the engine hangs while it saves SmolLM3.
    model = mistralrs.Which.Plain(model_id=source, write_uqff=f"{target}/model.uqff", dtype=mistralrs.ModelDType.BF16)
    try:
        mistralrs.Runner(model, in_situ_quant=bits)
    except Exception as error:  # the engine raises many kinds
        sys.exit(str(error).partition("\n")[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
