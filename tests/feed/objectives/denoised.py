"""Reads a row of span corruption or UL2 back, with no help from the objective that built it."""

import numpy as np

MODES = {"R": "[NLU]", "S": "[S2S]", "X": "[NLG]"}


def undo(batch, row, tok):
    """The mode token, text and span lengths of a row, worked out from the batch alone."""
    scored = np.flatnonzero(batch.targets[row] != -100)
    source = batch.inputs[row, : scored[0] + 1].tolist()
    *answer, end = batch.targets[row, scored].tolist()
    assert end == tok.eos_id and (batch.inputs[row, scored[1:]] == batch.targets[row, scored[:-1]]).all()
    assert (batch.reach[row, : len(source)] == len(source) - 1).all()
    assert (batch.reach[row, len(source) :] == np.arange(len(source), batch.inputs.shape[1])).all()
    mode = tok.token_name(source.pop(0)) if source[0] > 256 and tok.token_name(source[0]) in MODES.values() else None
    sentinels = [token for token in source if token > 256]
    if not sentinels:
        return mode, source + answer, [len(answer)]
    assert sentinels == [tok.token_id(f"<extra_id_{i}>") for i in range(len(sentinels))]
    assert sentinels == [token for token in answer if token > 256] and answer[0] == sentinels[0]
    spans = {part[0]: part[1:] for part in np.split(answer, np.flatnonzero(np.array(answer) > 256)[1:])}
    assert not any(a > 256 and b > 256 for a, b in zip(source, source[1:], strict=False))
    return mode, [i for token in source for i in spans.get(token, [token])], [len(span) for span in spans.values()]
