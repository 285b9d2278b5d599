"""Continues a text with an exported library. Each message, on standard input and output, is a line of JSON.

It takes {tokenizer, prompt} and gives {count}. Then it takes {folder, name, threads, max_new_tokens, sampling} and
gives {token, text, seconds, ending} for each new token. A failure gives {error, invalid}.
"""

import importlib
import json
import sys
import time
from typing import Any, NoReturn


def reply(**fields: Any) -> None:
    print(json.dumps(fields), flush=True)


def refuse(error: str, *, invalid: bool) -> NoReturn:
    reply(error=error, invalid=invalid)
    sys.exit(1)


def open_tokenizer(path: str) -> Any:
    try:
        import numpy  # noqa: F401
        from tokenizers import CompiledTokenizer, Tokenizer  # noqa: F401
    except ImportError as error:
        refuse(f"{error}. Install it with: {sys.executable} -m pip install numpy 'tokenizers>=1'", invalid=False)
    try:
        return Tokenizer.from_file(path).compile()
    except Exception as error:
        refuse(f"cannot read the tokenizer '{path}': {error}", invalid=True)


def continue_text(library: Any, tokenizer: Any, prompt: list[int], request: dict[str, Any]) -> None:
    model = library.Model(threads=request["threads"])
    limits, batch = model.decoder, library.Batch(model)
    tokens = list(limits.start_tokens) if limits.source_shape else list(prompt)
    room = limits.context + 1 - len(tokens)
    sequence = batch.open(max_new_tokens=min(request["max_new_tokens"], room), **request["sampling"])
    # A token's text may depend on those before it, and a letter may take several.
    first = max(len(tokens) - 8, 0)
    shown = tokenizer.decode(tokens[first:], skip_special_tokens=True)
    began = time.perf_counter()
    if limits.source_shape:
        batch.encode(sequence, prompt)
    batch.append(sequence, tokens)
    ending = None
    while ending is None:
        ((_, token, ending),) = batch.step([sequence])
        seconds = time.perf_counter() - began
        if ending != "stop_token":
            tokens.append(token)
        if ending == "max_new_tokens" and room < request["max_new_tokens"]:
            ending = "context"
        text, piece = tokenizer.decode(tokens[first:], skip_special_tokens=True), ""
        if ending is not None or not text.endswith("\ufffd"):
            piece, first = text[len(shown) :], max(len(tokens) - 8, 0)
            shown = tokenizer.decode(tokens[first:], skip_special_tokens=True)
        reply(token=token, text=piece, seconds=seconds, ending=ending or "")


def main() -> None:
    request = json.loads(input())
    tokenizer = open_tokenizer(request["tokenizer"])
    prompt = list(tokenizer.encode(request["prompt"], padding=None, truncation=None).ids)
    reply(count=len(prompt))
    request = json.loads(input())
    sys.path.append(request["folder"])
    library = importlib.import_module(request["name"])
    try:
        continue_text(library, tokenizer, prompt, request)
    except library.Error as error:
        refuse(str(error), invalid=error.status == 1)


if __name__ == "__main__":
    main()
